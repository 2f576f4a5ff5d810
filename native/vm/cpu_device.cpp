#include <algorithm>
#include <chrono>
#include <cstdlib>

#include "base/error.h"
#include "base/memory.h"
#include "system/cpu_features.h"
#include "system/mapping.h"
#include "system/pages.h"
#include "system/thread_pool.h"
#include "vm/device.h"

namespace lissom {
namespace {

// From this size up, blocks come straight from the system and go straight back.
constexpr size_t kMappedBytes = size_t{128} << 10;

// Each thread's work in one slice, about 20 ms. The barrier after a slice then costs nothing.
constexpr int64_t kSliceCycles = int64_t{1} << 26;
// The fewest iterations for each of several threads, so that uneven iterations balance out.
constexpr int64_t kSliceIterations = 4;

struct Context : KernelContext {
  int threads;
  Watchdog& watchdog;
};

// A long loop runs in slices, and can stop between them. No worker or scratch block is in use then,
// so the interrupt check is free to run anything, even another call.
Status run_in_slices(Context& launch, Loop loop) {
  const int64_t threads = launch.threads, count = loop.count;
  const int64_t each = std::max<int64_t>(loop.cost / count, 1);
  const int64_t slice = threads * std::max(kSliceCycles / each, threads > 1 ? kSliceIterations : 1);
  for (; loop.first < count; loop.first += loop.count) {
    const int64_t left = count - loop.first;
    loop.count = left / 2 < slice && threads > 1 ? left : std::min(left, slice);
    loop.cost = loop.count * each;
    const Status status = ThreadPool::shared().run(loop, launch.threads, launch.detail);
    if (status != kSuccess) return status;
    if (!launch.watchdog.spend(kSliceCycles)) return kStopped;
  }
  return kSuccess;
}

Status parallel_for(KernelContext* context, Task task, const int64_t* closure, int64_t count,
                    int64_t cost, int64_t scratch_bytes) noexcept {
  if (count <= 0) return kSuccess;
  auto& launch = static_cast<Context&>(*context);
  const Loop loop{task, closure, count, cost, scratch_bytes};
  if (cost > kSliceCycles) return run_in_slices(launch, loop);
  if (!launch.watchdog.spend(std::max<int64_t>(cost, 1))) return kStopped;
  return ThreadPool::shared().run(loop, launch.threads, launch.detail);
}

void check_host(const Build& build) {
  if (build.architecture != host_architecture()) {
    fail<LoadError>("this executable was compiled for ", build.architecture,
                    ", but this machine is ", host_architecture());
  }
  std::vector<std::string_view> missing;
  for (std::string_view feature : build.features) {
    if (!host_has_feature(feature)) missing.push_back(feature);
  }
  if (!missing.empty()) {
    fail<LoadError>("this executable was compiled for ", build.target,
                    " and needs CPU features that this machine lacks: ", join(missing),
                    ". Compile the model again on this machine, or for a lower target");
  }
}

class CpuKernels final : public Kernels {
 public:
  explicit CpuKernels(const Build& build) : code_(Mapping::of_code(build.code)) {
    for (size_t offset : build.offsets) {
      entries_.push_back(reinterpret_cast<KernelEntry>(code_.data() + offset));
    }
  }

  Status launch(Launch& launch) const override {
    Context context{{parallel_for, {0, 0}}, launch.threads, launch.watchdog};
    const Status status = entries_[launch.kernel](launch.args, &context);
    if (status != kSuccess) std::copy_n(context.detail, 2, launch.detail);
    return status;
  }

 private:
  const Mapping code_;
  std::vector<KernelEntry> entries_;
};

class CpuDevice final : public Device {
 public:
  CpuDevice() : Device("cpu", 0, /*is_host=*/true) {}

  std::byte* allocate(size_t bytes) noexcept override {
    if (bytes >= kMappedBytes) return map_pages(bytes);
    const size_t rounded = round_up(std::max<size_t>(bytes, 1), kAlignment);
    return static_cast<std::byte*>(std::aligned_alloc(kAlignment, rounded));
  }

  void free(std::byte* data, size_t bytes) noexcept override {
    bytes >= kMappedBytes ? unmap_pages(data, bytes) : std::free(data);
  }

  void discard(std::byte* data, size_t bytes) noexcept override { discard_pages(data, bytes); }

  void clear(std::byte* data, size_t bytes) override { std::fill_n(data, bytes, std::byte{}); }

  void copy(std::byte* to, const std::byte* from, size_t bytes) override {
    std::copy_n(from, bytes, to);
  }
  void upload(std::byte* to, const std::byte* host, size_t n) override { copy(to, host, n); }
  void download(std::byte* host, const std::byte* from, size_t n) override { copy(host, from, n); }

  std::unique_ptr<const Kernels> load(const Module& module, const std::string&) override {
    check_host(module.build());
    return std::make_unique<CpuKernels>(module.build());
  }

  void synchronize() override {}  // a launch returns when its kernel has finished

  double now() override {
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - origin_).count();
  }

 private:
  // A recent origin keeps nanoseconds within a double's precision.
  const std::chrono::steady_clock::time_point origin_ = std::chrono::steady_clock::now();
};

}  // namespace

void copy_in_parallel(std::byte* to, const std::byte* from, size_t bytes, int threads) {
  constexpr int64_t kTaskBytes = 16 << 10, kBytesPerCycle = 16;
  const auto size = static_cast<int64_t>(bytes);
  const int64_t closure[] = {reinterpret_cast<intptr_t>(to), reinterpret_cast<intptr_t>(from),
                             size};
  const Task copy = [](const int64_t* args, int64_t begin, int64_t end, void*, int64_t*) {
    const int64_t start = begin * kTaskBytes, stop = std::min(end * kTaskBytes, args[2]);
    std::copy_n(reinterpret_cast<const std::byte*>(args[1] + start), stop - start,
                reinterpret_cast<std::byte*>(args[0] + start));
    return kSuccess;
  };
  const Loop loop{copy, closure, (size + kTaskBytes - 1) / kTaskBytes, size / kBytesPerCycle, 0};
  int64_t detail[2];
  // The pool only fails for lack of scratch memory.
  if (loop.cost < kParallelCycles || ThreadPool::shared().run(loop, threads, detail) != kSuccess) {
    std::copy_n(from, bytes, to);
  }
}

Device& cpu_device() {
  static Device* const device = new CpuDevice;  // results may be freed after static destructors
  return *device;
}

// Initialised at start-up: a child forked during lazy initialisation would deadlock on its guard.
[[maybe_unused]] static const Device& early_cpu_device = cpu_device();

}  // namespace lissom
