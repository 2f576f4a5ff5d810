#include "python/arguments.h"

#include <nanobind/stl/string_view.h>

#include <algorithm>

#include "base/error.h"
#include "python/gil.h"

namespace lissom::python {
namespace {

// Null if absent.
nb::object lookup(const nb::dict& named, nb::handle name) {
  PyObject* value = PyDict_GetItemWithError(named.ptr(), name.ptr());
  if (!value && PyErr_Occurred()) throw nb::python_error();
  return nb::borrow(value);
}

std::string quoted(nb::handle name) { return nb::repr(name).c_str(); }

std::string inputs(const std::vector<std::string>& names) {
  return concat(names.size() == 1 ? "input " : "inputs ", join(names));
}

}  // namespace

ArgumentBinder::ArgumentBinder(const Module& module, const Function& function,
                               const Converters& converters)
    : module_(module), function_(function), converters_(converters) {
  for (const Parameter& parameter : function.params) names_.push_back(interned(parameter.name));
}

std::vector<nb::object> ArgumentBinder::bind(const nb::tuple& positional,
                                             const nb::dict& named) const {
  if (positional.size() != 1) return match(positional, named);
  const nb::handle only = positional[0];
  if (PyDict_CheckExact(only.ptr()) && named.size() == 0) {
    return match(nb::tuple(), nb::borrow<nb::dict>(only));
  }
  if (!is_mapping(only)) return match(positional, named);

  nb::dict merged;
  merged.update(only);
  for (const auto [name, value] : named) {
    if (merged.contains(name)) fail<InputError>("input ", quoted(name), " is given twice");
    merged[name] = value;
  }
  return match(nb::tuple(), merged);
}

std::vector<nb::object> ArgumentBinder::match(const nb::tuple& positional,
                                              const nb::dict& named) const {
  const size_t count = names_.size();
  std::vector<nb::object> values(count);
  size_t used = 0;
  for (size_t index = 0; index < count; ++index) {
    if (named.size() != 0) values[index] = lookup(named, names_[index]);
    if (values[index].is_valid()) continue;
    if (used == positional.size()) reject(positional.size(), named);
    values[index] = nb::borrow(positional[used++]);
  }
  if (used != positional.size()) reject(positional.size(), named);
  if (used + named.size() > count) refuse_fixed_names(named);
  return values;
}

void ArgumentBinder::refuse_fixed_names(const nb::dict& named) const {
  const auto& fixed = module_.fixed_names;
  for (const nb::handle item : named.items()) {
    const nb::object key = item[0];
    std::string_view name;
    if (item[1].is_none() || !nb::try_cast(key, name)) continue;
    if (std::find(fixed.begin(), fixed.end(), name) == fixed.end()) continue;
    fail<InputError>(quoted(key), " is not an input: its value was fixed when the model was ",
                     "compiled. Leave it out, or compile again with params=");
  }
}

// isinstance() with an abstract class is slow, so the common input types are ruled out first.
bool ArgumentBinder::is_mapping(nb::handle value) const {
  const nb::handle type = value.type();
  if (type.is(converters_.array_type) || type.is(converters_.tensor_type)) return false;
  const int answer = guard_against_shutdown(
      [&] { return PyObject_IsInstance(value.ptr(), converters_.mapping_type.ptr()); });
  if (answer < 0) throw nb::python_error();
  return answer == 1;
}

void ArgumentBinder::reject(size_t positional, const nb::dict& named) const {
  std::vector<std::string> unnamed, unknown;
  for (const nb::str& name : names_) {
    if (!named.contains(name)) unnamed.push_back(quoted(name));
  }
  const std::string takes =
      concat("'", function_.name, "' takes ", names_.empty() ? "no inputs" : join(names_, quoted));
  if (positional > unnamed.size()) {
    fail<InputError>("too many inputs: ", takes, ", but got ", positional, " by position and ",
                     names_.size() - unnamed.size(), " by name");
  }
  unnamed.erase(unnamed.begin(), unnamed.begin() + static_cast<ptrdiff_t>(positional));
  for (const nb::handle key : named.keys()) {
    const auto is_key = [&](const nb::str& name) { return name.equal(key); };
    if (std::none_of(names_.begin(), names_.end(), is_key)) unknown.push_back(quoted(key));
  }
  fail<InputError>("missing ", inputs(unnamed), ": ", takes,
                   unknown.empty() ? "" : concat(", and has no ", inputs(unknown)));
}

}  // namespace lissom::python
