// Layouts as text.
#pragma once

#include <string>
#include <vector>

#include "format/module.h"

namespace lissom {

// "float32[batch, 3, ?]", "(str, list[int64[]])" or "Leaf | Node".
std::string type_text(const Module& module, size_t layout);

// "Leaf(value: float32[4])"
std::string variant_text(const Module& module, const Variant& variant);

// A line for each variant of a data type: "data Leaf(value: float32[4])  ; tag 0".
std::vector<std::string> data_declarations(const Module& module);

}  // namespace lissom
