#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <string>
#include <utility>

#include "base/span.h"
#include "system/shared_file.h"

namespace lissom {

// Owns a range of pages.
class Mapping {
 public:
  Mapping() = default;
  Mapping(Mapping&& other) noexcept { *this = std::move(other); }
  Mapping& operator=(Mapping&& other) noexcept {
    std::swap(data_, other.data_);
    std::swap(size_, other.size_);
    std::swap(is_borrowed_, other.is_borrowed_);
    std::swap(file_, other.file_);
    return *this;
  }
  ~Mapping();

  // Zeroed and writable.
  static Mapping anonymous(size_t bytes);
  // A file's bytes as they are now, whatever is written to it later. They are shared with other
  // processes where that is safe, and copied otherwise.
  static Mapping of_file(const std::string& path);
  static Mapping of_descriptor(int descriptor);
  // The same, or nothing if the file would have to be copied.
  static std::optional<Mapping> shared(int descriptor);
  // The same, always copied.
  static Mapping copy_of_file(const std::string& path);
  // Bytes that outlive it and never change. They are copied only if they are not aligned.
  static Mapping of_memory(Bytes bytes);
  // A copy of `code` that is executable and no longer writable.
  static Mapping of_code(Bytes code);

  void make_read_only();

  // As in SharedFile. They have no effect on other memory.
  const std::byte* sparse_alias(Bytes part) const {
    return file_ ? file_->sparse_alias(part) : part.data();
  }
  void release(Bytes part) const {
    if (file_) file_->release(part);
  }
  void check_intact() const {
    if (file_) file_->check_intact();
  }

  std::byte* data() const { return data_; }
  size_t size() const { return size_; }
  Bytes bytes() const { return {data_, size_}; }

 private:
  static Mapping borrowed(Bytes bytes);

  std::byte* data_ = nullptr;
  size_t size_ = 0;
  bool is_borrowed_ = false;
  std::unique_ptr<SharedFile> file_;
};

}  // namespace lissom
