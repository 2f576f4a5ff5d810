#pragma once

#include "format/module.h"
#include "vm/values.h"

namespace lissom {

// Throws an InputError unless `arguments` have the number, dtypes, ranks and fixed sizes that the
// function declares, and agree on every named dimension.
void check_arguments(const Function& function, Span<Argument> arguments);

}  // namespace lissom
