// Tensors that can grow along an axis without moving, as a key/value cache does.
//
// Such a tensor is a prefix of a block that has room for more. Only the longest prefix alive may
// grow, into memory that no other can see, so no tensor ever changes.
#pragma once

#include <memory>
#include <vector>

#include "base/dtype.h"
#include "vm/call_memory.h"

namespace lissom {

// A tensor around one axis: `count` runs, each of some steps along the axis.
struct Runs {
  // The tensor must not be empty.
  Runs(DType dtype, Shape shape, size_t axis);

  // Copies the first `steps` of each run. The other numbers are the steps from one run to the next.
  void copy(Device& device, std::byte* to, int64_t to_capacity, const std::byte* from,
            int64_t from_capacity, int64_t steps) const;

  int64_t count = 1;
  int64_t step_bytes;
};

class Prefix {
  struct Block;

 public:
  // Of a new block, which counts against the call's memory until it is freed or leaves the call.
  static std::shared_ptr<const Prefix> allocate(CallMemory& memory, size_t device, int64_t bytes,
                                                size_t axis, int64_t capacity, int64_t length);

  // Null if there is no room, or if a longer prefix is alive.
  std::shared_ptr<const Prefix> grow(int64_t length) const;

  void leave_call() const;

  // Writes the tensor that this is, of that dtype and shape, densely, on its device.
  void copy_to(std::byte* to, DType dtype, Shape shape) const;

  std::byte* data() const;
  int64_t block_bytes() const;
  size_t axis() const;
  int64_t capacity() const;
  const std::shared_ptr<Allocator>& allocator() const;

  Prefix(std::shared_ptr<Block> block, int64_t length)
      : block_(std::move(block)), length_(length) {}
  Prefix(const Prefix&) = delete;
  ~Prefix();

 private:
  const std::shared_ptr<Block> block_;
  const int64_t length_;
  // Under the lock: the block's prefixes are a list, from the shortest to the longest.
  mutable const Prefix* shorter_ = nullptr;
  mutable const Prefix* longer_ = nullptr;
};

}  // namespace lissom
