// Tensors that can grow along an axis without moving, as a key/value cache does.
//
// Such a tensor is a prefix of a block with spare capacity. Only the longest live prefix may grow,
// and it writes to memory that no other prefix covers, so existing tensors never change.
#pragma once

#include <memory>
#include <vector>

#include "base/dtype.h"
#include "vm/call_memory.h"

namespace lissom {

// A tensor seen as `count` rows: one for each index of the axes before `axis`. One step along
// `axis` takes `step_bytes`.
struct StridedRows {
  // The tensor must not be empty.
  StridedRows(DType dtype, Shape shape, size_t axis);

  // Copies the first `steps` of each row. The capacities are the row strides, also in steps.
  void copy(Device& device, std::byte* to, int64_t to_capacity, const std::byte* from,
            int64_t from_capacity, int64_t steps) const;

  int64_t count = 1;
  int64_t step_bytes;
};

class Prefix {
  struct Block;

 public:
  // The first prefix of a new block. The block counts against the call's memory limit until it is
  // freed or detached.
  static std::shared_ptr<const Prefix> allocate(CallMemory& memory, size_t device, int64_t bytes,
                                                size_t axis, int64_t capacity, int64_t length);

  // Null if there is no room, or if a longer prefix is alive.
  std::shared_ptr<const Prefix> grow(int64_t length) const;

  // Called when the prefix becomes a result, which outlives the call.
  void detach_from_call() const;

  // Copies the elements to dense memory on the same device.
  void copy_to(std::byte* to, DType dtype, Shape shape) const;

  std::byte* data() const;
  int64_t block_bytes() const;
  size_t axis() const;
  int64_t capacity() const;
  int64_t length() const { return length_; }
  const std::shared_ptr<Allocator>& allocator() const;

  Prefix(std::shared_ptr<Block> block, int64_t length)
      : block_(std::move(block)), length_(length) {}
  Prefix(const Prefix&) = delete;
  ~Prefix();

 private:
  const std::shared_ptr<Block> block_;
  const int64_t length_;
  // A block's prefixes form a linked list in order of length, guarded by `list_mutex()`.
  mutable const Prefix* shorter_ = nullptr;
  mutable const Prefix* longer_ = nullptr;
};

}  // namespace lissom
