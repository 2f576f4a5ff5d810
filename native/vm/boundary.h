// Converts between the values that a caller sees and the objects that registers hold.
#pragma once

#include "vm/interpreter.h"
#include "vm/values.h"

namespace lissom {

// Points a tensor at memory that someone else owns. Kernels may not write to such a tensor.
void borrow(const Argument& source, Storage& storage, Tensor& tensor);

// Stages checked arguments in the workspace's stack.
void stage_arguments(const Environment& environment, const Arguments& arguments,
                     Workspace& workspace);

// The values that `function` left staged. Throws an ExecutionError unless they are as `declared`.
Results take_results(const Environment& environment, const Function& function,
                     Span<Parameter> declared, Workspace& workspace);

}  // namespace lissom
