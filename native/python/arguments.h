// Matches the arguments of a Python call to the parameters of a function.
#pragma once

#include <vector>

#include "python/converters.h"

namespace lissom::python {

class ArgumentBinder {
 public:
  ArgumentBinder(const Module& module, const Function& function, const Converters& converters);

  // A value for each parameter. Positional values fill, in order, the parameters that were not
  // named. A lone mapping names inputs too. Unknown names are ignored once the function has all it
  // needs, but a value for one of the module's fixed names is refused.
  std::vector<nb::object> bind(const nb::tuple& positional, const nb::dict& named) const;

 private:
  std::vector<nb::object> match(const nb::tuple& positional, const nb::dict& named) const;
  bool is_mapping(nb::handle value) const;
  void refuse_fixed_names(const nb::dict& named) const;
  [[noreturn]] void reject(size_t positional, const nb::dict& named) const;

  const Module& module_;
  const Function& function_;
  const Converters& converters_;
  std::vector<nb::str> names_;
};

}  // namespace lissom::python
