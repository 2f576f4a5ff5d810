#include "system/affinity.h"

#include <dlfcn.h>
#include <link.h>

#include <algorithm>
#include <cstdlib>
#include <new>
#include <string>
#include <string_view>
#include <vector>

namespace lissom {
namespace {

bool openmp_may_bind() {
  const auto variables = {"OMP_PROC_BIND", "OMP_PLACES", "GOMP_CPU_AFFINITY", "KMP_AFFINITY"};
  return std::any_of(variables.begin(), variables.end(), std::getenv);
}

// Wheels bundle their own copies, under names such as libgomp-a34b3233.so.1.
std::vector<std::string> loaded_openmp_libraries() {
  std::vector<std::string> paths;
  const auto visit = [](dl_phdr_info* library, size_t, void* found) {
    const std::string_view path = library->dlpi_name;
    const std::string_view name = path.substr(path.rfind('/') + 1);
    for (std::string_view prefix : {"libgomp", "libomp", "libiomp"}) {
      if (name.substr(0, prefix.size()) != prefix) continue;
      static_cast<std::vector<std::string>*>(found)->emplace_back(path);
    }
    return 0;
  };
  dl_iterate_phdr(visit, &paths);
  return paths;
}

template <class Function>
Function* find_symbol(void* library, const char* name) {
  return reinterpret_cast<Function*>(dlsym(library, name));
}

// The CPUs of each place, by the functions of OpenMP 4.5.
std::vector<cpu_set_t> openmp_places(const std::string& path) {
  void* const library = dlopen(path.c_str(), RTLD_LAZY | RTLD_NOLOAD);
  if (!library) return {};
  const auto count_places = find_symbol<int()>(library, "omp_get_num_places");
  const auto count_cpus = find_symbol<int(int)>(library, "omp_get_place_num_procs");
  const auto list_cpus = find_symbol<void(int, int*)>(library, "omp_get_place_proc_ids");
  std::vector<cpu_set_t> places(count_places && count_cpus && list_cpus ? count_places() : 0);
  for (int place = 0; place < static_cast<int>(places.size()); ++place) {
    std::vector<int> cpus(count_cpus(place));
    list_cpus(place, cpus.data());
    for (int cpu : cpus) CPU_SET(cpu, &places[place]);
  }
  dlclose(library);
  return places;
}

cpu_set_t before_openmp_binding(cpu_set_t mask) noexcept {
  if (!openmp_may_bind()) return mask;
  try {
    for (const std::string& path : loaded_openmp_libraries()) {
      const std::vector<cpu_set_t> places = openmp_places(path);
      if (places.empty() || !CPU_EQUAL(&mask, &places[0])) continue;
      for (const cpu_set_t& place : places) CPU_OR(&mask, &mask, &place);
    }
  } catch (const std::bad_alloc&) {
    // The thread's own mask is always a safe answer.
  }
  return mask;
}

}  // namespace

std::optional<cpu_set_t> allowed_cpu_set() {
  // Searching the libraries is too slow for the pool, which asks whenever its caller has moved.
  thread_local cpu_set_t last_mask, last_answer;
  cpu_set_t mask;
  if (sched_getaffinity(0, sizeof mask, &mask) != 0) return std::nullopt;
  if (!CPU_EQUAL(&mask, &last_mask)) {
    last_mask = mask;
    last_answer = before_openmp_binding(mask);
  }
  return last_answer;
}

}  // namespace lissom
