#pragma once

#include "python/converters.h"
#include "vm/values.h"

namespace lissom::python {

// A Python value for each root of `results`.
nb::tuple to_python(const Converters& converters, Results results);

}  // namespace lissom::python
