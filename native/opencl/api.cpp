#include "opencl/api.h"

#include <dlfcn.h>
#include <pthread.h>

#include <atomic>
#include <cstdlib>
#include <optional>

#include "base/error.h"

namespace lissom::opencl {
namespace {

constexpr const char* kLibraryVariable = "LISSOM_OPENCL_LIBRARY";

// A fork during loading counts as one after it: the child would wait forever for the load to end.
std::atomic<int> loading_threads{0};
std::atomic<bool> is_loaded{false}, inherited{false};

[[maybe_unused]] const int driver_fork_handler =
    pthread_atfork(nullptr, nullptr, [] { inherited = is_loaded || loading_threads > 0; });

struct Loading {
  Loading() { ++loading_threads; }
  ~Loading() { --loading_threads; }
};

void* open_library() {
  const char* chosen = std::getenv(kLibraryVariable);
  const char* name = chosen && *chosen ? chosen : "libOpenCL.so.1";
  if (void* library = dlopen(name, RTLD_NOW | RTLD_LOCAL)) return library;
  fail<Error>("there is no OpenCL driver (", dlerror(),
              "): install your GPU's, or name its library in ", kLibraryVariable);
}

Api load() {
  void* const library = open_library();
  Api functions;
#define X(result, name, ...)                                                               \
  functions.name = reinterpret_cast<decltype(functions.name)>(dlsym(library, "cl" #name)); \
  if (!functions.name) fail<Error>("the OpenCL library lacks cl" #name ": version 1.2 is needed");
  LISSOM_OPENCL_FUNCTIONS(X)
#undef X
  is_loaded = true;
  return functions;
}

}  // namespace

const Api& api() {
  if (inherited) {
    fail<Error>("OpenCL cannot be used after fork(), since the parent had loaded it: ",
                "start the process in another way, such as multiprocessing's 'spawn'");
  }
  std::optional<Loading> loading;
  if (!is_loaded) loading.emplace();
  static const Api functions = load();
  return functions;
}

bool is_inherited() noexcept { return inherited; }

std::string error_text(Code code) {
  constexpr std::pair<Code, const char*> kMeanings[] = {
      {-2, "the device is not available"},
      {-3, "the driver has no compiler"},
      {kNoMemoryForObject, "the device is out of memory"},
      {kOutOfResources, "the device is out of memory or of other resources"},
      {kOutOfHostMemory, "the host is out of memory"},
      {-11, "the build failed"},
      {-14, "an earlier command failed"},
      {-46, "there is no such kernel"},
      {-54, "the work-group is too large"},
      {-63, "there are too many work-items"},
  };
  for (const auto& [known, meaning] : kMeanings) {
    if (known == code) return concat(meaning, " (OpenCL error ", code, ")");
  }
  return concat("OpenCL error ", code);
}

}  // namespace lissom::opencl
