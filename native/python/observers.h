// Observers that report to Python.
#pragma once

#include "python/bindings.h"
#include "vm/recorder.h"

namespace lissom::python {

// Calls `sink(events, row_length)`, with the events as the bytes of float64s.
Recorder::Sink python_sink(nb::handle sink);

// Calls `hook(launch)` in the place of each kernel. Made and run without the GIL.
class HookObserver final : public Observer {
 public:
  explicit HookObserver(nb::handle hook) : hook_(hook) {}
  void kernel(const KernelCall& call) override;

 private:
  const nb::handle hook_;
};

void bind_observers(nb::module_& core);

}  // namespace lissom::python
