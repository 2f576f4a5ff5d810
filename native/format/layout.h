// How values cross the boundary of a public function.
#pragma once

#include <string_view>
#include <vector>

#include "base/dtype.h"

namespace lissom {

struct Dimension {
  enum class Kind { kAny, kFixed, kNamed };

  Kind kind = Kind::kAny;
  int64_t size = 0;       // if fixed
  std::string_view name;  // if named
  size_t symbol = 0;      // if named: its number among the module's names, so calls compare no text
};

struct Field {
  std::string_view name;
  size_t layout = 0;
};

// A record with this tag.
struct Variant {
  int64_t tag = 0;
  std::string_view name;
  std::vector<Field> fields;
};

// The positions of the fields in a list's Cons.
inline constexpr size_t kHead = 0, kTail = 1;

struct Layout {
  // Files store these numbers.
  enum class Kind { kTensor, kString, kTuple, kData, kList, kUnion };

  bool is_leaf() const { return kind == Kind::kTensor || kind == Kind::kString; }

  Kind kind = Kind::kTensor;

  // For tensors and strings. A string is a vector of uint8.
  DType dtype{};
  std::vector<Dimension> shape;

  // For the other kinds. A tuple has one variant, with tag 0 and no names. A union's variants have
  // no names either, and at most one field, which is the value that Python sees.
  std::vector<Variant> variants;
};

}  // namespace lissom
