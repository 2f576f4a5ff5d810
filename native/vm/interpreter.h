#pragma once

#include <vector>

#include "format/module.h"
#include "vm/accelerator.h"
#include "vm/device.h"
#include "vm/externs.h"
#include "vm/heap.h"
#include "vm/observer.h"
#include "vm/random_streams.h"
#include "vm/stack.h"
#include "vm/watchdog.h"

namespace lissom {

class Offload;

// The parts of a machine that a call uses. The call does not change them.
struct Environment {
  Device& device(size_t number) const {
    return number == kHost ? cpu_device() : accelerator->device();
  }

  const Module* module;
  Object* const* constants;
  const Kernels* kernels;          // the host's
  const Accelerator* accelerator;  // if the module has one
  RandomStreams* random;
  int threads;
  Observer* observer;          // of this call, if it has one
  const CallExtern* externs;   // empty if the embedding program has none
  Offload* offload = nullptr;  // of this call, if there is an accelerator
};

// The memory of one call at a time. Reusing it is what makes a call cheap.
struct Workspace {
  CallMemory memory;
  Heap heap{memory};
  Stack stack{heap, memory};
  std::vector<int64_t> kernel_args;
  std::vector<const Tensor*> observed_tensors;
};

// Runs a verified function on the values staged in the workspace's stack, and leaves its results
// staged there. The caller resets the stack afterwards, also after an ExecutionError.
void interpret(const Environment& environment, const Function& function, Workspace& workspace,
               Watchdog& watchdog);

}  // namespace lissom
