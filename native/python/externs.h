// Extern functions that are written in Python.
#pragma once

#include "python/bindings.h"
#include "vm/externs.h"

namespace lissom::python {

// Calls `functions[n](inputs)`, which gives the results. Each tensor is a tuple of its dtype code,
// its shape and a buffer of its elements. `functions` must outlive the calls.
CallExtern python_externs(nb::handle functions);

}  // namespace lissom::python
