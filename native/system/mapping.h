#pragma once

#include <cstddef>
#include <string>
#include <utility>

#include "base/span.h"

namespace lissom {

// Zeroed, writable pages, or null. From kHugePage up they are aligned for huge pages, and ask for
// them.
std::byte* map_pages(size_t bytes) noexcept;
void unmap_pages(std::byte* data, size_t bytes) noexcept;

// Gives the whole pages of a range back to the system. They read as zero afterwards, or as their
// file.
void discard_pages(std::byte* data, size_t bytes) noexcept;

// Gives what `malloc` holds but does not use back to the system.
void trim_native_heap() noexcept;

// Owns a range of pages.
class Mapping {
 public:
  Mapping() = default;
  Mapping(Mapping&& other) noexcept { *this = std::move(other); }
  Mapping& operator=(Mapping&& other) noexcept {
    std::swap(data_, other.data_);
    std::swap(size_, other.size_);
    std::swap(is_file_, other.is_file_);
    std::swap(is_borrowed_, other.is_borrowed_);
    std::swap(alias_, other.alias_);
    return *this;
  }
  ~Mapping();

  // Zeroed and writable.
  static Mapping anonymous(size_t bytes);
  // Read-only, and shared with every process that maps the same file.
  static Mapping of_file(const std::string& path);
  // Bytes that outlive it and never change. They are copied only if they are not aligned.
  static Mapping of_memory(Bytes bytes);
  // A copy of `code` that is executable and no longer writable.
  static Mapping of_code(Bytes code);

  void make_read_only();

  // The same bytes, at an address where touching one brings few of its neighbours into the process.
  const std::byte* sparse_alias(const std::byte* data) const {
    return alias_ ? alias_ + (data - data_) : data;
  }

  std::byte* data() const { return data_; }
  size_t size() const { return size_; }
  bool is_file() const { return is_file_; }
  Bytes bytes() const { return {data_, size_}; }

 private:
  void protect(int protection);

  std::byte* data_ = nullptr;
  size_t size_ = 0;
  bool is_file_ = false, is_borrowed_ = false;
  std::byte* alias_ = nullptr;
};

}  // namespace lissom
