#include <algorithm>
#include <chrono>
#include <cstdlib>
#include <thread>

#include "base/memory.h"
#include "system/mapping.h"
#include "system/thread_pool.h"
#include "vm/device.h"

namespace lissom {
namespace {

// From this size up, blocks come straight from the system and go straight back.
constexpr size_t kMappedBytes = size_t{128} << 10;

Status parallel_for(KernelContext* context, Task task, const int64_t* closure, int64_t count,
                    int64_t cost, int64_t scratch_bytes) noexcept {
  return ThreadPool::shared().run({task, closure, count, cost, scratch_bytes}, context->threads,
                                  context->detail);
}

class CpuDevice final : public Device {
 public:
  std::byte* allocate(size_t bytes) noexcept override {
    if (bytes >= kMappedBytes) return map_pages(bytes);
    const size_t rounded = round_up(std::max<size_t>(bytes, 1), kAlignment);
    return static_cast<std::byte*>(std::aligned_alloc(kAlignment, rounded));
  }

  void free(std::byte* data, size_t bytes) noexcept override {
    bytes >= kMappedBytes ? unmap_pages(data, bytes) : std::free(data);
  }

  void discard(std::byte* data, size_t bytes) noexcept override { discard_pages(data, bytes); }

  void copy(std::byte* to, const std::byte* from, size_t bytes) override {
    std::copy_n(from, bytes, to);
  }

  Status launch(KernelEntry kernel, const int64_t* args, int threads, int64_t* detail) override {
    KernelContext context{parallel_for, {0, 0}, threads};
    const Status status = kernel(args, &context);
    if (status != kSuccess) std::copy_n(context.detail, 2, detail);
    return status;
  }

  void synchronize() override {}  // a launch returns when its kernel has finished

  double now() override {
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - origin_).count();
  }

  void sleep(double seconds) override {
    std::this_thread::sleep_for(std::chrono::duration<double>(seconds));
  }

 private:
  // A recent origin keeps nanoseconds within a double's precision.
  const std::chrono::steady_clock::time_point origin_ = std::chrono::steady_clock::now();
};

}  // namespace

Device& cpu_device() {
  static Device* const device = new CpuDevice;  // results may be freed after static destructors
  return *device;
}

}  // namespace lissom
