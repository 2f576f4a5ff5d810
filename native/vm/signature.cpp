#include "vm/signature.h"

#include "base/error.h"
#include "format/disassembler.h"

namespace lissom {
namespace {

void check_size(const Function& function, Span<Argument> arguments, size_t index, size_t axis) {
  const Parameter& parameter = function.params[index];
  const Dimension& dimension = parameter.shape[axis];
  const int64_t size = arguments[index].shape[axis];
  if (dimension.kind == Dimension::Kind::kFixed && size != dimension.size) {
    fail<InputError>("input '", parameter.name, "' has ", size, " on axis ", axis,
                     ", but must have ", dimension.size, ": its type is ", type_text(parameter));
  }
  if (dimension.kind == Dimension::Kind::kNamed) {
    const int64_t first = arguments[dimension.first_parameter].shape[dimension.first_axis];
    if (size == first) return;
    const std::string origin =
        dimension.first_parameter == index
            ? concat("its axis ", dimension.first_axis)
            : concat("'", function.params[dimension.first_parameter].name, "'");
    fail<InputError>("input '", parameter.name, "' has ", size, " on axis ", axis, ", but ", origin,
                     " set ", dimension.name, " to ", first);
  }
}

}  // namespace

void check_arguments(const Function& function, Span<Argument> arguments) {
  if (arguments.size() != function.params.size()) {
    fail<InputError>("'", function.name, "' takes ", function.params.size(), " inputs, not ",
                     arguments.size());
  }
  for (size_t index = 0; index < arguments.size(); ++index) {
    const Parameter& parameter = function.params[index];
    const Argument& argument = arguments[index];
    if (argument.dtype != parameter.dtype) {
      fail<InputError>("input '", parameter.name, "' has dtype ", info(argument.dtype).name,
                       ", but must have ", info(parameter.dtype).name);
    }
    if (argument.shape.size() != parameter.shape.size()) {
      fail<InputError>("input '", parameter.name, "' has rank ", argument.shape.size(), " (shape [",
                       join(argument.shape), "]), but must have rank ", parameter.shape.size(),
                       ": its type is ", type_text(parameter));
    }
    if (!dense_bytes(argument.dtype, argument.shape)) {
      fail<InputError>("input '", parameter.name, "' has the impossible shape [",
                       join(argument.shape), "]");
    }
    for (size_t axis = 0; axis < argument.shape.size(); ++axis) {
      check_size(function, arguments, index, axis);
    }
  }
}

}  // namespace lissom
