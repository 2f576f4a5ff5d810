// Tensors as they enter and leave a call.
#pragma once

#include <vector>

#include "base/dtype.h"
#include "vm/allocator.h"

namespace lissom {

// Borrowed for the length of a call, and never written. Dense, row-major and element-aligned.
struct Argument {
  const std::byte* data = nullptr;
  DType dtype{};
  Shape shape;
};

// Shares its memory with nothing, and may outlive the machine that made it.
struct Result {
  Buffer buffer;
  std::byte* data;  // within the buffer
  size_t bytes;
  DType dtype;
  std::vector<int64_t> shape;
};

}  // namespace lissom
