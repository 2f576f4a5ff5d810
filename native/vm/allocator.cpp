#include "vm/allocator.h"

#include <algorithm>
#include <array>
#include <iterator>
#include <map>
#include <set>
#include <vector>

#include "base/error.h"
#include "base/memory.h"
#include "system/fork_safe_mutex.h"

namespace lissom {
namespace {

// A device's memory, counted.
class Supply {
 public:
  Supply(Device& device, MemoryStats& stats) : device_(device), stats_(stats) {}

  std::byte* take(size_t bytes) {
    std::byte* data = device_.allocate(bytes);
    if (!data) return nullptr;
    stats_.reserved_bytes += bytes;
    ++stats_.device_allocations;
    return data;
  }

  void give_back(std::byte* data, size_t bytes) {
    device_.free(data, bytes);
    stats_.reserved_bytes -= bytes;
  }

  void discard(std::byte* data, size_t bytes) { device_.discard(data, bytes); }

 private:
  Device& device_;
  MemoryStats& stats_;
};

// Small blocks, in a free list for each power of two: a few nanoseconds each way.
class SizeClasses {
 public:
  static constexpr size_t kClasses = 9;
  static constexpr size_t kLargest = kAlignment << (kClasses - 1);

  explicit SizeClasses(Supply& supply) : supply_(supply) {}

  std::byte* allocate(size_t bytes) {
    const size_t index = class_of(bytes);
    if (free_[index].empty()) return supply_.take(kAlignment << index);
    std::byte* data = free_[index].back();
    free_[index].pop_back();
    return data;
  }

  void free(std::byte* data, size_t bytes) { free_[class_of(bytes)].push_back(data); }

  void trim() {
    for (size_t index = 0; index < kClasses; ++index) {
      for (std::byte* data : std::exchange(free_[index], {})) {
        supply_.give_back(data, kAlignment << index);
      }
    }
  }

 private:
  static size_t class_of(size_t bytes) {
    return bytes <= kAlignment ? 0 : 64 - __builtin_clzll((bytes - 1) / kAlignment);
  }

  Supply& supply_;
  std::array<std::vector<std::byte*>, kClasses> free_;
};

// Large blocks, cut by best fit from a few regions and merged again when freed. Size classes would
// keep a block for every size ever seen; here the memory of the largest call serves all the others.
class Regions {
 public:
  explicit Regions(Supply& supply) : supply_(supply) {}

  std::byte* allocate(size_t bytes) {
    bytes = round_up(bytes, kAlignment);
    auto best = by_size_.lower_bound({bytes, nullptr});
    if (best == by_size_.end()) {
      if (!grow(bytes)) return nullptr;
      best = by_size_.lower_bound({bytes, nullptr});
    }
    const auto [size, data] = *best;
    remove_hole(holes_.find(data));
    if (size > bytes) add_hole(data + bytes, size - bytes);
    return data;
  }

  void free(std::byte* data, size_t bytes) {
    bytes = round_up(bytes, kAlignment);
    // Regions may happen to be neighbours, but a hole never spans two.
    if (const auto next = holes_.find(data + bytes);
        next != holes_.end() && !regions_.count(next->first)) {
      bytes += next->second;
      remove_hole(next);
    }
    if (const auto next = holes_.lower_bound(data);
        next != holes_.begin() && !regions_.count(data)) {
      if (const auto previous = std::prev(next); previous->first + previous->second == data) {
        data = previous->first;
        bytes += previous->second;
        remove_hole(previous);
      }
    }
    add_hole(data, bytes);
  }

  void trim() {
    release_empty_regions();
    for (const auto& [data, bytes] : holes_) supply_.discard(data, bytes);
  }

  // Returns their total size.
  size_t release_empty_regions() {
    size_t released = 0;
    for (auto region = regions_.begin(); region != regions_.end();) {
      const auto [data, bytes] = *region;
      const auto hole = holes_.find(data);
      if (hole == holes_.end() || hole->second != bytes) {
        ++region;
        continue;
      }
      remove_hole(hole);
      supply_.give_back(data, bytes);
      released += bytes;
      region = regions_.erase(region);
    }
    return released;
  }

 private:
  using Ranges = std::map<std::byte*, size_t>;

  // A model that needs no more than this is not worth a huge page.
  static constexpr size_t kSmallRegion = kHugePage / 8;

  // The new region replaces the empty ones, which were too small. So each miss either merges
  // regions or is real growth, and misses soon stop.
  bool grow(size_t bytes) {
    const size_t wanted = std::max(bytes, release_empty_regions());
    size_t size = round_up(wanted, wanted > kSmallRegion ? kHugePage : kSmallRegion);
    std::byte* data = supply_.take(size);
    if (!data) data = supply_.take(size = bytes);  // a device may limit the size of a block
    if (!data) return false;
    regions_.emplace(data, size);
    add_hole(data, size);
    return true;
  }

  void add_hole(std::byte* data, size_t bytes) {
    holes_.emplace(data, bytes);
    by_size_.emplace(bytes, data);
  }

  void remove_hole(Ranges::iterator hole) {
    by_size_.erase({hole->second, hole->first});
    holes_.erase(hole);
  }

  Supply& supply_;
  Ranges regions_, holes_;
  std::set<std::pair<size_t, std::byte*>> by_size_;
};

class PooledPolicy {
 public:
  explicit PooledPolicy(Supply& supply) : small_(supply), large_(supply) {}

  std::byte* allocate(size_t bytes) {
    return bytes <= SizeClasses::kLargest ? small_.allocate(bytes) : large_.allocate(bytes);
  }

  void free(std::byte* data, size_t bytes) {
    bytes <= SizeClasses::kLargest ? small_.free(data, bytes) : large_.free(data, bytes);
  }

  void trim() {
    small_.trim();
    large_.trim();
  }

  // The cheap part of trimming.
  void release_empty() {
    small_.trim();
    large_.release_empty_regions();
  }

 private:
  SizeClasses small_;
  Regions large_;
};

class NaivePolicy {
 public:
  explicit NaivePolicy(Supply& supply) : supply_(supply) {}

  std::byte* allocate(size_t bytes) { return supply_.take(bytes); }
  void free(std::byte* data, size_t bytes) { supply_.give_back(data, bytes); }
  void trim() {}
  void release_empty() {}

 private:
  Supply& supply_;
};

// Adds locking, statistics and errors to a policy.
template <class Policy>
class SharedAllocator final : public Allocator {
 public:
  SharedAllocator(AllocatorKind kind, Device& device)
      : Allocator(kind, device), supply_(device, stats_), policy_(supply_) {}
  ~SharedAllocator() override { policy_.release_empty(); }

  std::byte* allocate(size_t bytes) override {
    const std::lock_guard lock(mutex_);
    std::byte* data = policy_.allocate(bytes);
    if (!data) {
      policy_.release_empty();
      data = policy_.allocate(bytes);
    }
    if (!data) {
      fail<ExecutionError>("out of memory: cannot allocate ", bytes, " bytes", device().shortage());
    }
    ++stats_.allocations;
    stats_.in_use_bytes += bytes;
    stats_.peak_bytes = std::max(stats_.peak_bytes, stats_.in_use_bytes);
    return data;
  }

  void free(std::byte* data, size_t bytes) noexcept override {
    const std::lock_guard lock(mutex_);
    stats_.in_use_bytes -= bytes;
    try {
      policy_.free(data, bytes);
    } catch (const std::bad_alloc&) {
      // No memory to note that the block is free. Losing it is better than ending the process.
    }
    if (retired_) policy_.release_empty();
  }

  void trim() noexcept override {
    const std::lock_guard lock(mutex_);
    policy_.trim();
  }

  void retire() noexcept override {
    const std::lock_guard lock(mutex_);
    retired_ = true;
    policy_.trim();
  }

  void add_counts(const CallCounts& counts) noexcept override {
    const std::lock_guard lock(mutex_);
    stats_.allocations += counts.reused_blocks;
    stats_.object_allocations += counts.new_objects;
  }

  MemoryStats stats() override {
    const std::lock_guard lock(mutex_);
    return stats_;
  }

 private:
  ForkSafeMutex mutex_;
  MemoryStats stats_;
  Supply supply_;
  Policy policy_;
  bool retired_ = false;
};

}  // namespace

std::shared_ptr<Allocator> make_allocator(AllocatorKind kind, Device& device) {
  if (kind == AllocatorKind::kNaive) {
    return std::make_shared<SharedAllocator<NaivePolicy>>(kind, device);
  }
  return std::make_shared<SharedAllocator<PooledPolicy>>(kind, device);
}

}  // namespace lissom
