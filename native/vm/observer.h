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
  const std::function<void()>& launch;
};

class Observer {
 public:
  virtual ~Observer() = default;

  // Takes the place of a launch, so it has to make one.
  virtual void kernel(const KernelCall& call) = 0;
  virtual void before_allocation() {}
  virtual void after_allocation(size_t /*bytes_held_by_the_call*/) {}
};

}  // namespace lissom
