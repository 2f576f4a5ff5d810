// The timing loop, for Python. A timing is `(seconds a call by repeat, the last number of calls)`.
#pragma once

#include "python/bindings.h"
#include "vm/timing.h"

namespace lissom::python {

// Runs `call` without the GIL. `prepare` is a Python callable, or None.
nb::tuple time_native(const std::function<void()>& call, const TimingOptions& options,
                      nb::handle prepare, Clock& clock);

void bind_timers(nb::module_& core);

}  // namespace lissom::python
