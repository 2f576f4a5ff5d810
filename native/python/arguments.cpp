#include "python/arguments.h"

#include <algorithm>
#include <optional>

#include "base/error.h"

namespace lissom::python {
namespace {

static_assert(std::is_same_v<Py_ssize_t, int64_t>, "shapes are read in place");

// The kind of a buffer's items, if they are plain numbers in this machine's byte order.
std::optional<DTypeKind> kind_of(const char* format) {
  if (!format || format[0] == '\0' || format[1] != '\0') return std::nullopt;
  const auto among = [&](std::string_view codes) { return codes.find(*format) != codes.npos; };
  if (among("efd")) return DTypeKind::kFloat;
  if (among("bhilq")) return DTypeKind::kSigned;
  if (among("BHILQ")) return DTypeKind::kUnsigned;
  if (among("?")) return DTypeKind::kBool;
  return std::nullopt;
}

bool has_layout_of(const BufferView& view, const DTypeInfo& dtype) {
  const bool aligned = (reinterpret_cast<uintptr_t>(view->buf) & (dtype.bytes - 1u)) == 0;
  return view->itemsize == dtype.bytes && (aligned || view->len == 0);
}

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

ArgumentBinder::ArgumentBinder(const Function& function, nb::callable convert)
    : function_(function),
      convert_(std::move(convert)),
      array_type_(nb::module_::import_("numpy").attr("ndarray")),
      mapping_type_(nb::module_::import_("collections.abc").attr("Mapping")) {
  for (const Parameter& parameter : function.params) {
    // Keywords are interned, so finding an interned name among them compares no text.
    PyObject* name = to_str(parameter.name).release().ptr();
    PyUnicode_InternInPlace(&name);
    names_.push_back(nb::steal<nb::str>(name));
  }
}

BoundArguments ArgumentBinder::bind(const nb::tuple& positional, const nb::dict& named) const {
  if (positional.size() != 1) return match(positional, named);
  const nb::handle only = positional[0];
  if (PyDict_CheckExact(only.ptr()) && named.size() == 0) {
    return match(nb::tuple(), nb::borrow<nb::dict>(only));
  }
  if (is_array(only) || !nb::isinstance(only, mapping_type_)) return match(positional, named);

  nb::dict merged;
  merged.update(only);
  for (const auto [name, value] : named) {
    if (merged.contains(name)) fail<InputError>("input ", quoted(name), " is given twice");
    merged[name] = value;
  }
  return match(nb::tuple(), merged);
}

BoundArguments ArgumentBinder::match(const nb::tuple& positional, const nb::dict& named) const {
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

  BoundArguments bound{std::vector<BufferView>(count), std::vector<Argument>(count)};
  for (size_t index = 0; index < count; ++index) {
    bound.arguments[index] = acquire(values[index], index, bound.views[index]);
  }
  return bound;
}

Argument ArgumentBinder::acquire(nb::handle value, size_t index, BufferView& view) const {
  const DType dtype = function_.params[index].dtype;
  const bool ready = is_array(value) && view.acquire(value, PyBUF_C_CONTIGUOUS | PyBUF_FORMAT) &&
                     kind_of(view->format) == info(dtype).kind && has_layout_of(view, info(dtype));
  if (!ready) {
    PyErr_Clear();
    const nb::object array = convert_(value, names_[index], static_cast<int>(dtype));
    if (!view.acquire(array, PyBUF_C_CONTIGUOUS)) throw nb::python_error();
    if (!has_layout_of(view, info(dtype))) {
      fail<InputError>("input ", quoted(names_[index]), " cannot be made ", info(dtype).name);
    }
  }
  return {view.bytes().data(), dtype, {view->shape, static_cast<size_t>(view->ndim)}};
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
