#pragma once

#include <cstddef>

#include "base/kernel_abi.h"
#include "vm/watch.h"

namespace lissom {

class Clock {
 public:
  virtual ~Clock() = default;

  // Seconds from a fixed origin.
  virtual double now() = 0;
  virtual void sleep(double seconds) = 0;
};

// All that the core asks of the hardware that runs kernels. As a clock, a device first waits for
// the work that was launched on it.
class Device : public Clock {
 public:
  // Aligned to kAlignment; null if there is no such memory.
  virtual std::byte* allocate(size_t bytes) noexcept = 0;
  virtual void free(std::byte* data, size_t bytes) noexcept = 0;
  // Lets the system reclaim what it can of a range whose contents no longer matter.
  virtual void discard(std::byte* data, size_t bytes) noexcept = 0;

  virtual void copy(std::byte* to, const std::byte* from, size_t bytes) = 0;
  // On failure, fills `detail[0..1]`. Gives kStopped if the watch ends a long kernel early.
  virtual Status launch(KernelEntry kernel, const int64_t* args, int threads, Watch& watch,
                        int64_t* detail) = 0;
  virtual void synchronize() = 0;
};

// Lives as long as the process.
Device& cpu_device();

}  // namespace lissom
