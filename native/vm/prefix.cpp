#include "vm/prefix.h"

#include "system/fork_safe_mutex.h"

namespace lissom {
namespace {

ForkSafeMutex& list_mutex() {
  static ForkSafeMutex* const mutex = new ForkSafeMutex;  // results outlive static destructors
  return *mutex;
}

// Initialised at start-up: a child forked during lazy initialisation would deadlock on its guard.
[[maybe_unused]] const ForkSafeMutex& early_list_mutex = list_mutex();

}  // namespace

StridedRows::StridedRows(DType dtype, Shape shape, size_t axis) : step_bytes(info(dtype).bytes) {
  for (size_t other = 0; other < shape.size(); ++other) {
    if (other != axis) (other < axis ? count : step_bytes) *= shape[other];
  }
}

void StridedRows::copy(Device& device, std::byte* to, int64_t to_capacity, const std::byte* from,
                       int64_t from_capacity, int64_t steps) const {
  if (steps == 0) return;
  const auto bytes = [&](int64_t length) { return static_cast<size_t>(length * step_bytes); };
  device.copy_rows(to, bytes(to_capacity), from, bytes(from_capacity), bytes(steps),
                   static_cast<size_t>(count));
}

struct Prefix::Block {
  ~Block() {
    if (charged_to) charged_to->refund(bytes);
    if (data) allocator->free(data, bytes);
  }

  std::shared_ptr<Allocator> allocator;
  std::byte* data = nullptr;
  size_t bytes = 0;
  size_t axis = 0;
  int64_t capacity = 0;
  CallMemory* charged_to = nullptr;  // null once the block has outlived its call
};

std::shared_ptr<const Prefix> Prefix::allocate(CallMemory& memory, size_t device, int64_t bytes,
                                               size_t axis, int64_t capacity, int64_t length) {
  auto block = std::make_shared<Block>();
  block->allocator = memory.allocator(device).shared_from_this();
  block->bytes = static_cast<size_t>(bytes);
  block->axis = axis;
  block->capacity = capacity;
  block->data = memory.allocate(block->bytes, device);
  block->charged_to = &memory;
  return std::make_shared<Prefix>(std::move(block), length);
}

Prefix::~Prefix() {
  const std::lock_guard lock(list_mutex());
  if (shorter_) shorter_->longer_ = longer_;
  if (longer_) longer_->shorter_ = shorter_;
}

std::shared_ptr<const Prefix> Prefix::grow(int64_t length) const {
  if (length > block_->capacity) return nullptr;
  auto grown = std::make_shared<Prefix>(block_, length);
  const std::lock_guard lock(list_mutex());
  if (longer_) return nullptr;
  grown->shorter_ = this;
  longer_ = grown.get();
  return grown;
}

void Prefix::detach_from_call() const {
  if (block_->charged_to) block_->charged_to = nullptr;
}

void Prefix::copy_to(std::byte* to, DType dtype, Shape shape) const {
  StridedRows(dtype, shape, axis())
      .copy(allocator()->device(), to, length_, data(), capacity(), length_);
}

std::byte* Prefix::data() const { return block_->data; }
int64_t Prefix::block_bytes() const { return static_cast<int64_t>(block_->bytes); }
size_t Prefix::axis() const { return block_->axis; }
int64_t Prefix::capacity() const { return block_->capacity; }
const std::shared_ptr<Allocator>& Prefix::allocator() const { return block_->allocator; }

}  // namespace lissom
