#pragma once

#include <cstdint>
#include <iterator>
#include <optional>
#include <string_view>

#include "base/span.h"

namespace lissom {

// kOpaque is a number that NumPy lacks. The core only moves its bytes.
enum class DTypeKind : uint8_t { kBool, kSigned, kUnsigned, kFloat, kOpaque };

struct DTypeInfo {
  const char* name;  // NumPy's, or that of ml_dtypes
  DTypeKind kind;
  uint8_t bytes;
};

// Files store positions in this table: only append to it.
inline constexpr DTypeInfo kDTypes[] = {
    {"bool", DTypeKind::kBool, 1},
    {"int8", DTypeKind::kSigned, 1},
    {"int16", DTypeKind::kSigned, 2},
    {"int32", DTypeKind::kSigned, 4},
    {"int64", DTypeKind::kSigned, 8},
    {"uint8", DTypeKind::kUnsigned, 1},
    {"uint16", DTypeKind::kUnsigned, 2},
    {"uint32", DTypeKind::kUnsigned, 4},
    {"uint64", DTypeKind::kUnsigned, 8},
    {"float16", DTypeKind::kFloat, 2},
    {"bfloat16", DTypeKind::kOpaque, 2},
    {"float32", DTypeKind::kFloat, 4},
    {"float64", DTypeKind::kFloat, 8},
    {"float8_e4m3fn", DTypeKind::kOpaque, 1},
    {"float8_e4m3fnuz", DTypeKind::kOpaque, 1},
    {"float8_e5m2", DTypeKind::kOpaque, 1},
    {"float8_e5m2fnuz", DTypeKind::kOpaque, 1},
    {"float8_e8m0fnu", DTypeKind::kOpaque, 1},
    {"float6_e2m3fn", DTypeKind::kOpaque, 1},
    {"float6_e3m2fn", DTypeKind::kOpaque, 1},
    {"float4_e2m1fn", DTypeKind::kOpaque, 1},
    {"int4", DTypeKind::kOpaque, 1},
    {"uint4", DTypeKind::kOpaque, 1},
    {"int2", DTypeKind::kOpaque, 1},
    {"uint2", DTypeKind::kOpaque, 1},
};
inline constexpr size_t kDTypeCount = std::size(kDTypes);

// A position in kDTypes.
enum class DType : uint8_t {};

constexpr const DTypeInfo& info(DType dtype) { return kDTypes[static_cast<size_t>(dtype)]; }

constexpr DType dtype_named(std::string_view name) {
  size_t index = 0;
  while (kDTypes[index].name != name) ++index;
  return static_cast<DType>(index);
}

using Shape = Span<int64_t>;

// The size of a dense tensor; nothing if a dimension is negative or the size overflows.
inline std::optional<int64_t> dense_bytes(DType dtype, Shape shape) {
  int64_t bytes = info(dtype).bytes;
  bool empty = false;
  for (int64_t size : shape) {
    if (size == 0) {
      empty = true;
    } else if (size < 0 || __builtin_mul_overflow(bytes, size, &bytes)) {
      return std::nullopt;
    }
  }
  return empty ? 0 : bytes;
}

}  // namespace lissom
