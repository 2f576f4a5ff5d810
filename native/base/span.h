#pragma once

#include <cstddef>
#include <vector>

namespace lissom {

// A read-only view of consecutive items, standing in for C++20's std::span.
template <class T>
class Span {
 public:
  constexpr Span() = default;
  constexpr Span(const T* data, size_t size) : data_(data), size_(size) {}
  Span(const std::vector<T>& items) : Span(items.data(), items.size()) {}

  constexpr const T* data() const { return data_; }
  constexpr size_t size() const { return size_; }
  constexpr bool empty() const { return size_ == 0; }
  constexpr const T* begin() const { return data_; }
  constexpr const T* end() const { return data_ + size_; }
  constexpr const T& operator[](size_t index) const { return data_[index]; }
  constexpr Span slice(size_t offset, size_t size) const { return {data_ + offset, size}; }

 private:
  const T* data_ = nullptr;
  size_t size_ = 0;
};

using Bytes = Span<std::byte>;

}  // namespace lissom
