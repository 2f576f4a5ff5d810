#pragma once

#include <cstddef>
#include <memory>
#include <utility>

#include "vm/device.h"

namespace lissom {

struct MemoryStats {
  size_t in_use_bytes = 0;  // by running calls, and by results that are still alive
  size_t peak_bytes = 0;    // the most that was ever in use
  size_t reserved_bytes = 0;
  size_t allocations = 0;
  size_t device_allocations = 0;  // those for which the device had to be asked
  size_t object_allocations = 0;  // of the VM's own objects and stacks, from the native heap
};

// Allocations that a call served without the allocator, to be added to its statistics.
struct CallCounts {
  size_t reused_blocks = 0;
  size_t new_objects = 0;
};

enum class AllocatorKind {
  kPooled,  // keeps what is freed, and levels off at what the largest call needs
  kNaive,   // asks the device every time
};

// Hands out a device's memory, aligned to kAlignment. Safe to use from any thread.
class Allocator : public std::enable_shared_from_this<Allocator> {
 public:
  Allocator(AllocatorKind kind, Device& device) : kind_(kind), device_(device) {}
  virtual ~Allocator() = default;

  AllocatorKind kind() const { return kind_; }
  Device& device() const { return device_; }

  // Never null, even for no bytes. Throws an ExecutionError when memory runs out.
  virtual std::byte* allocate(size_t bytes) = 0;
  virtual void free(std::byte* data, size_t bytes) noexcept = 0;

  // Gives unused memory back to the device.
  virtual void trim() noexcept = 0;
  // Trims, and keeps nothing for reuse afterwards. A VM calls it when it is destroyed, since its
  // results may keep the allocator alive.
  virtual void retire() noexcept = 0;

  virtual void add_counts(const CallCounts& counts) noexcept = 0;
  virtual MemoryStats stats() = 0;

 private:
  const AllocatorKind kind_;
  Device& device_;
};

std::shared_ptr<Allocator> make_allocator(AllocatorKind kind, Device& device);

// Owns one block, and keeps its allocator alive.
class Buffer {
 public:
  Buffer(std::shared_ptr<Allocator> allocator, std::byte* data, size_t bytes)
      : allocator_(std::move(allocator)), data_(data), bytes_(bytes) {}
  Buffer(const std::shared_ptr<Allocator>& allocator, size_t bytes)
      : Buffer(allocator, allocator->allocate(bytes), bytes) {}
  Buffer(Buffer&&) noexcept = default;
  Buffer& operator=(Buffer&&) = delete;
  ~Buffer() {
    if (allocator_) allocator_->free(data_, bytes_);
  }

  std::byte* data() const { return data_; }
  Device& device() const { return allocator_->device(); }

 private:
  std::shared_ptr<Allocator> allocator_;
  std::byte* data_;
  size_t bytes_;
};

}  // namespace lissom
