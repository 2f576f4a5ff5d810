#pragma once

#include "format/module.h"
#include "vm/values.h"

namespace lissom {

// Throws an InputError unless `arguments` have the layouts, dtypes, ranks and fixed sizes that the
// parameters declare, and agree on every named dimension.
void check_arguments(const Module& module, Span<Parameter> parameters, const Arguments& arguments);

}  // namespace lissom
