#pragma once

#include <vector>

#include "python/bindings.h"
#include "vm/machine.h"

namespace lissom::python {

// The Python side of one module's values: classes, interned names, and the slow paths.
struct Converters {
  struct VariantNames {
    nb::tuple key;  // as `records.key_of` gives it
    nb::tuple fields;
  };

  // `tensor_class` is `Tensor`, and the callables are those of `inputs` and `records`.
  Converters(const Machine& machine, nb::handle tensor_class, nb::callable convert,
             nb::callable key, nb::callable record_class);

  const Module& module;
  const Device* accelerator;
  nb::object tensor_type, array_type, scalar_type, mapping_type;
  nb::str tensor_slot;  // where a Tensor keeps its Result
  nb::callable convert_input, key_of, class_for;
  std::vector<std::vector<VariantNames>> variants;  // by layout
};

// Attribute names and keywords are interned, so finding an interned name compares no text.
nb::str interned(std::string_view text);

}  // namespace lissom::python
