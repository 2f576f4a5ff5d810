// How profilers and debuggers see into a call.
#pragma once

#include <functional>

#include "vm/heap.h"

namespace lissom {

// Valid until `Observer::kernel` returns.
struct KernelCall {
  size_t site;
  Span<const Tensor*> inputs, outputs;
  Span<int64_t> sizes;
  // Throws if the kernel fails. A kernel never writes what it reads, so it may run again.
  // On an accelerator it returns at once if `seconds` is null. Otherwise it waits, and adds the
  // device's timing to `*seconds`.
  const std::function<void(double* seconds)>& launch;
  Device& device;
  // Waits for what has been launched, and throws if that has failed.
  const std::function<void()>& synchronize;
};

class Observer {
 public:
  virtual ~Observer() = default;

  // Called instead of launching the kernel, so it must call `call.launch`.
  virtual void kernel(const KernelCall& call) = 0;
  virtual void before_allocation() {}
  virtual void after_allocation(size_t /*bytes_held_by_the_call*/) {}
  // Around a copy between devices.
  virtual void before_copy() {}
  virtual void after_copy(int64_t /*bytes*/) {}
};

}  // namespace lissom
