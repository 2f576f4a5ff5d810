// From the arguments of a Python call to the tensors that a function takes.
#pragma once

#include <vector>

#include "format/module.h"
#include "python/bindings.h"
#include "vm/values.h"

namespace lissom::python {

// The arguments of one call, and a hold on their memory. Destroy it with the GIL held.
struct BoundArguments {
  std::vector<BufferView> views;
  std::vector<Argument> arguments;
};

// Matches values to one function's parameters. An array that is ready to use is taken here; any
// other value goes through `convert(value, name, dtype)`, in Python.
class ArgumentBinder {
 public:
  ArgumentBinder(const Function& function, nb::callable convert);

  // Positional values fill, in order, the parameters that were not named. A lone mapping names
  // inputs too. Unknown names are ignored once the function has all it needs.
  BoundArguments bind(const nb::tuple& positional, const nb::dict& named) const;

 private:
  BoundArguments match(const nb::tuple& positional, const nb::dict& named) const;
  Argument acquire(nb::handle value, size_t index, BufferView& view) const;
  bool is_array(nb::handle value) const { return value.type().is(array_type_); }
  [[noreturn]] void reject(size_t positional, const nb::dict& named) const;

  const Function& function_;
  std::vector<nb::str> names_;
  nb::callable convert_;
  nb::object array_type_, mapping_type_;
};

}  // namespace lissom::python
