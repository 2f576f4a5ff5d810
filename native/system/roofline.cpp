#include "system/roofline.h"

#include <algorithm>
#include <chrono>
#include <cstring>

#include "system/cpu_features.h"
#include "system/mapping.h"
#include "system/thread_pool.h"

namespace lissom {
namespace {

constexpr int kChains = 12;  // enough to keep two multiply-add units busy, in 16 registers
constexpr int64_t kSteps = 1 << 15;
constexpr int64_t kBlockBytes = 1 << 20;
constexpr int64_t kBlocks = 256;  // more than a last-level cache holds

using Floats4 = float __attribute__((vector_size(16)));
using Floats8 = float __attribute__((vector_size(32)));
using Floats16 = float __attribute__((vector_size(64)));

template <class Vector>
struct Probes {
  // The results go to `detail`, so that the compiler cannot drop the work.
  [[gnu::always_inline]] static inline void keep(const Vector& total, int64_t* detail) {
    float sum = 0;
    for (size_t lane = 0; lane < sizeof total / sizeof sum; ++lane) sum += total[lane];
    detail[0] = sum > 1;
  }

  [[gnu::always_inline]] static inline Status multiply(const int64_t* closure, int64_t begin,
                                                       int64_t end, int64_t* detail) {
    const Vector factor = Vector{} + 1.0f / static_cast<float>(closure[0]);
    Vector chains[kChains];
    for (int i = 0; i < kChains; ++i) chains[i] = Vector{} + static_cast<float>(i);
    for (int64_t left = (end - begin) * kSteps; left > 0; --left) {
#pragma GCC unroll 12
      for (Vector& chain : chains) chain = chain * factor + factor;
    }
    Vector total{};
    for (const Vector& chain : chains) total += chain;
    keep(total, detail);
    return kSuccess;
  }

  template <int kStreams>
  [[gnu::always_inline]] static inline Status read(const int64_t* closure, int64_t begin,
                                                   int64_t end, int64_t* detail) {
    const auto* data = reinterpret_cast<const Vector*>(closure[0] + begin * kBlockBytes);
    const int64_t length = (end - begin) * kBlockBytes / sizeof(Vector) / kStreams;
    Vector totals[kStreams] = {};
    for (int64_t at = 0; at < length; ++at) {
#pragma GCC unroll 8
      for (int i = 0; i < kStreams; ++i) totals[i] += data[i * length + at];
    }
    for (int i = 1; i < kStreams; ++i) totals[0] += totals[i];
    keep(totals[0], detail);
    return kSuccess;
  }
};

struct Tasks {
  int lanes;
  Task multiply;
  // One stream cannot saturate memory, and the best number of streams differs by CPU.
  Task reads[2];
};

#define LISSOM_TASKS(name, lanes, attribute)                                                  \
  attribute Status multiply_##name(const int64_t* closure, int64_t begin, int64_t end, void*, \
                                   int64_t* detail) {                                         \
    return Probes<Floats##lanes>::multiply(closure, begin, end, detail);                      \
  }                                                                                           \
  template <int kStreams>                                                                     \
  attribute Status read_##name(const int64_t* closure, int64_t begin, int64_t end, void*,     \
                               int64_t* detail) {                                             \
    return Probes<Floats##lanes>::read<kStreams>(closure, begin, end, detail);                \
  }                                                                                           \
  constexpr Tasks name{lanes, multiply_##name, {read_##name<4>, read_##name<8>}};

LISSOM_TASKS(kBaseline, 4, )
#if defined(__x86_64__)
LISSOM_TASKS(kAvx2, 8, [[gnu::target("avx2,fma")]])
LISSOM_TASKS(kAvx512, 16, [[gnu::target("avx512f")]])
#endif

Tasks widest_tasks() {
#if defined(__x86_64__)
  if (host_has_feature("avx512f")) return kAvx512;
  if (host_has_feature("avx2") && host_has_feature("fma")) return kAvx2;
#endif
  return kBaseline;
}

double least_seconds(Task task, int64_t argument, int64_t count, int threads, int rounds) {
  double least = 1e9;
  for (int round = 0; round < rounds; ++round) {
    int64_t detail[2];
    const auto start = std::chrono::steady_clock::now();
    ThreadPool::shared().run({task, &argument, count, count << 20, 0}, threads, detail);
    const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
    least = std::min(least, elapsed.count());
  }
  return least;
}

}  // namespace

Roofline measure_roofline(int threads) {
  const Tasks tasks = widest_tasks();
  const int64_t count = int64_t{32} * threads;
  const double operations = 2.0 * static_cast<double>(count * kSteps * kChains * tasks.lanes);
  const double flops = operations / least_seconds(tasks.multiply, 2, count, threads, 20);

  const Mapping memory = Mapping::anonymous(kBlocks * kBlockBytes);
  std::memset(memory.data(), 0, memory.size());  // or all pages would be the one page of zeros
  const auto address = reinterpret_cast<intptr_t>(memory.data());
  const auto timed = [&](Task read) { return least_seconds(read, address, kBlocks, threads, 5); };
  const double seconds = std::min(timed(tasks.reads[0]), timed(tasks.reads[1]));
  return {flops, static_cast<double>(memory.size()) / seconds};
}

}  // namespace lissom
