#pragma once

#include <cstddef>
#include <cstring>

namespace lissom {

// The alignment of weights, storage and scratch: a cache line, and the widest vector.
inline constexpr size_t kAlignment = 64;
inline constexpr size_t kHugePage = size_t{2} << 20;

constexpr size_t round_up(size_t value, size_t step) { return (value + step - 1) / step * step; }

template <class T>
T load_unaligned(const std::byte* address) {
  T value;
  std::memcpy(&value, address, sizeof value);
  return value;
}

}  // namespace lissom
