#pragma once

#include <array>
#include <cstdint>

#include "base/error.h"
#include "vm/allocator.h"

namespace lissom {

// The memory of one call. It enforces the call's limit, and caches the last few small blocks freed,
// so that a loop does not take the allocator's lock twice in each iteration.
class CallMemory {
 public:
  void begin(Allocator& allocator, Allocator* accelerator, size_t limit) noexcept {
    allocator_ = &allocator;
    accelerator_ = accelerator;
    spare_limit_ = allocator.kind() == AllocatorKind::kPooled ? kSmallBytes : 0;
    limit_ = left_ = limit;
    counts_ = {};
  }

  // Frees the cached blocks, and adds the call's counts to the allocator's statistics.
  void end() noexcept {
    free_spares();
    if (counts_.reused_blocks != 0 || counts_.new_objects != 0) allocator_->add_counts(counts_);
  }

  // For memory that the call holds outside the allocator: objects, registers and frames.
  void charge(size_t bytes) {
    if (bytes > left_) exceed(bytes);
    left_ -= bytes;
  }
  void refund(size_t bytes) noexcept { left_ += bytes; }
  size_t held() const noexcept { return limit_ - left_; }
  void count_new_object() noexcept { ++counts_.new_objects; }

  Allocator& allocator(size_t device) const {
    return device == kHost ? *allocator_ : *accelerator_;
  }

  std::byte* allocate(size_t bytes, size_t device) {
    charge(bytes);
    if (device != kHost) return accelerator_->allocate(bytes);
    for (size_t index = spare_count_; index-- > 0;) {
      if (spares_[index].bytes != bytes) continue;
      std::byte* data = spares_[index].data;
      spares_[index] = spares_[--spare_count_];
      ++counts_.reused_blocks;
      return data;
    }
    return allocator_->allocate(bytes);
  }

  void free(std::byte* data, size_t bytes, size_t device) noexcept {
    refund(bytes);
    if (device != kHost) return accelerator_->free(data, bytes);
    if (bytes >= spare_limit_) return allocator_->free(data, bytes);
    if (spare_count_ == spares_.size()) free_spares();
    spares_[spare_count_++] = {data, bytes};
  }

 private:
  static constexpr size_t kSmallBytes = size_t{16} << 10;

  struct Block {
    std::byte* data;
    size_t bytes;
  };

  [[gnu::noinline]] void free_spares() noexcept {
    while (spare_count_ > 0) {
      const Block& block = spares_[--spare_count_];
      allocator_->free(block.data, block.bytes);
    }
  }

  [[noreturn, gnu::cold, gnu::noinline]] void exceed(size_t bytes) const {
    fail<MemoryLimitError>("the call passed its memory limit of ", limit_, " bytes: it held ",
                           limit_ - left_, " and needed ", bytes, " more");
  }

  Allocator* allocator_ = nullptr;  // the host's
  Allocator* accelerator_ = nullptr;
  size_t limit_ = 0, left_ = 0;
  size_t spare_limit_ = 0, spare_count_ = 0;
  std::array<Block, 16> spares_{};
  CallCounts counts_;
};

}  // namespace lissom
