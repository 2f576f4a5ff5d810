#include "python/results.h"

#include <map>

#include "base/error.h"
#include "python/gil.h"

namespace lissom::python {
namespace {

// As in pickle, `__init__` does not run, and `set_field` bypasses a frozen class's `__setattr__`.
nb::object bare_instance(nb::handle type) {
  static const auto make = reinterpret_cast<newfunc>(PyType_GetSlot(&PyBaseObject_Type, Py_tp_new));
  return checked(make(as_type(type), nb::tuple().ptr(), nullptr));
}

void set_field(nb::handle instance, nb::handle name, nb::handle value) {
  if (PyObject_GenericSetAttr(instance.ptr(), name.ptr(), value.ptr()) != 0) {
    throw nb::python_error();
  }
}

class ResultBuilder {
 public:
  ResultBuilder(const Converters& converters, Results& results)
      : converters_(converters), results_(results), objects_(results.nodes.size()) {}

  nb::tuple run() {
    for (size_t node = 0; node < objects_.size(); ++node) {
      objects_[node] = build(results_.nodes[node]);
    }
    return tuple_of(results_.roots);
  }

 private:
  const Layout& layout(const ValueNode& node) const {
    return converters_.module.layouts[node.layout];
  }

  Span<size_t> fields(const ValueNode& node) const {
    return {results_.fields.data() + node.first_field,
            layout(node).variants[node.index].fields.size()};
  }

  // Null for the cell of a list: most are only ever a tail, and need no object of their own.
  nb::object build(const ValueNode& node) {
    switch (layout(node).kind) {
      case Layout::Kind::kTensor: return tensor(std::move(results_.leaves[node.index]));
      case Layout::Kind::kString: return string(results_.leaves[node.index]);
      case Layout::Kind::kTuple:
        return fields(node).empty() ? nb::none() : nb::object(tuple_of(fields(node)));
      case Layout::Kind::kData: return record(node);
      case Layout::Kind::kUnion:
        return fields(node).empty() ? nb::none() : nb::borrow(object(fields(node)[0]));
      case Layout::Kind::kList:
        if (!fields(node).empty()) object(fields(node)[kHead]);  // so that `list` need not recurse
    }
    return {};
  }

  nb::handle object(size_t node) {
    if (!objects_[node].is_valid()) objects_[node] = list(node);
    return objects_[node];
  }

  nb::object list(size_t node) const {
    nb::list items;
    for (Span<size_t> cell = fields(results_.nodes[node]); !cell.empty();
         cell = fields(results_.nodes[cell[kTail]])) {
      items.append(objects_[cell[kHead]]);
    }
    return items;
  }

  nb::tuple tuple_of(Span<size_t> nodes) {
    nb::object items = checked(PyTuple_New(static_cast<Py_ssize_t>(nodes.size())));
    for (size_t index = 0; index < nodes.size(); ++index) {
      PyTuple_SetItem(items.ptr(), index, object(nodes[index]).inc_ref().ptr());
    }
    return nb::borrow<nb::tuple>(items);
  }

  nb::object tensor(Result&& result) const {
    if (result.donor) result.donor_owner = owner_of(static_cast<PyObject*>(result.donor));
    nb::object instance = bare_instance(converters_.tensor_type);
    set_field(instance, converters_.tensor_slot, nb::cast(std::move(result)));
    return instance;
  }

  // What keeps donated memory alive. A result that is donated again and again forms no chain.
  std::shared_ptr<void> owner_of(nb::handle donor) const {
    if (donor.type().is(converters_.tensor_type)) {
      const nb::object memory = nb::getattr(donor, converters_.tensor_slot);
      if (const auto& earlier = nb::cast<const Result&>(memory).donor_owner) return earlier;
    }
    return std::make_shared<nb::object>(nb::borrow(donor));
  }

  static nb::object string(const Result& result) {
    PyObject* text = PyUnicode_DecodeUTF8(reinterpret_cast<const char*>(result.data),
                                          static_cast<Py_ssize_t>(result.bytes), nullptr);
    if (!text && PyErr_ExceptionMatches(PyExc_UnicodeDecodeError)) {
      PyErr_Clear();
      fail<ExecutionError>("a string among the results is not valid UTF-8");
    }
    return checked(text);
  }

  nb::object record(const ValueNode& node) {
    const Converters::VariantNames& names = converters_.variants[node.layout][node.index];
    nb::object& type = classes_[&names];
    if (!type.is_valid()) type = call_python(converters_.class_for, names.key, names.fields);
    nb::object instance = bare_instance(type);
    const Span<size_t> values = fields(node);
    for (size_t index = 0; index < values.size(); ++index) {
      set_field(instance, names.fields[index], object(values[index]));
    }
    return instance;
  }

  const Converters& converters_;
  Results& results_;
  std::vector<nb::object> objects_;  // by node
  std::map<const Converters::VariantNames*, nb::object> classes_;
};

}  // namespace

nb::tuple to_python(const Converters& converters, Results results) {
  return ResultBuilder(converters, results).run();
}

}  // namespace lissom::python
