#include "python/converters.h"

namespace lissom::python {

nb::str interned(std::string_view text) {
  PyObject* name = to_str(text).release().ptr();
  PyUnicode_InternInPlace(&name);
  return nb::steal<nb::str>(name);
}

Converters::Converters(const Machine& machine, nb::handle tensor_class, nb::callable convert,
                       nb::callable key, nb::callable record_class)
    : module(machine.module()),
      accelerator(machine.accelerator()),
      tensor_type(nb::borrow(tensor_class)),
      array_type(nb::module_::import_("numpy").attr("ndarray")),
      scalar_type(nb::module_::import_("numpy").attr("generic")),
      mapping_type(nb::module_::import_("collections.abc").attr("Mapping")),
      tensor_slot(interned("_result")),
      convert_input(std::move(convert)),
      key_of(std::move(key)),
      class_for(std::move(record_class)) {
  for (const Layout& layout : module.layouts) {
    std::vector<VariantNames>& names = variants.emplace_back();
    for (const Variant& variant : layout.variants) {
      const nb::tuple fields =
          to_tuple(variant.fields, [](const Field& field) { return interned(field.name); });
      const nb::object unordered = checked(PyFrozenSet_New(fields.ptr()));
      names.push_back({nb::make_tuple(interned(variant.name), unordered), fields});
    }
  }
}

}  // namespace lissom::python
