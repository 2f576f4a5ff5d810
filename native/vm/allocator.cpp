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

// Allocates straight from a device, and keeps the statistics of that.
class DeviceMemory {
 public:
  DeviceMemory(Device& device, MemoryStats& stats) : device_(device), stats_(stats) {}

  std::byte* allocate(size_t bytes) {
    std::byte* data = device_.allocate(bytes);
    if (!data) return nullptr;
    stats_.reserved_bytes += bytes;
    ++stats_.device_allocations;
    return data;
  }

  void free(std::byte* data, size_t bytes) {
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

  explicit SizeClasses(DeviceMemory& memory) : memory_(memory) {}

  std::byte* allocate(size_t bytes) {
    const size_t index = class_of(bytes);
    if (free_[index].empty()) return memory_.allocate(kAlignment << index);
    std::byte* data = free_[index].back();
    free_[index].pop_back();
    return data;
  }

  void free(std::byte* data, size_t bytes) { free_[class_of(bytes)].push_back(data); }

  void trim() {
    for (size_t index = 0; index < kClasses; ++index) {
      for (std::byte* data : std::exchange(free_[index], {})) {
        memory_.free(data, kAlignment << index);
      }
    }
  }

 private:
  static size_t class_of(size_t bytes) {
    return bytes <= kAlignment ? 0 : 64 - __builtin_clzll((bytes - 1) / kAlignment);
  }

  DeviceMemory& memory_;
  std::array<std::vector<std::byte*>, kClasses> free_;
};

// Large blocks, cut by best fit from a few regions and merged again when freed. Size classes would
// keep a block for every size ever seen; here the memory of the largest call serves all the others.
class Regions {
 public:
  explicit Regions(DeviceMemory& memory) : memory_(memory) {}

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
    for (const auto& [data, bytes] : holes_) memory_.discard(data, bytes);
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
      memory_.free(data, bytes);
      released += bytes;
      region = regions_.erase(region);
    }
    return released;
  }

 private:
  using Ranges = std::map<std::byte*, size_t>;

  // A model that needs no more than this is not worth a huge page.
  static constexpr size_t kSmallRegion = kHugePage / 8;

  // The new region replaces the empty ones, which were too small. So each call either merges
  // regions or meets a new peak in demand, and a steady workload soon stops growing.
  bool grow(size_t bytes) {
    const size_t wanted = std::max(bytes, release_empty_regions());
    size_t size = round_up(wanted, wanted > kSmallRegion ? kHugePage : kSmallRegion);
    std::byte* data = memory_.allocate(size);
    if (!data) data = memory_.allocate(size = bytes);  // a device may limit the size of a block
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

  DeviceMemory& memory_;
  Ranges regions_, holes_;
  std::set<std::pair<size_t, std::byte*>> by_size_;
};

class PooledPolicy {
 public:
  explicit PooledPolicy(DeviceMemory& memory) : small_(memory), large_(memory) {}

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

  // Like `trim`, but does not discard the pages of holes, which is slow.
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
  explicit NaivePolicy(DeviceMemory& memory) : memory_(memory) {}

  std::byte* allocate(size_t bytes) { return memory_.allocate(bytes); }
  void free(std::byte* data, size_t bytes) { memory_.free(data, bytes); }
  void trim() {}
  void release_empty() {}

 private:
  DeviceMemory& memory_;
};

// Adds locking, statistics and errors to a policy.
template <class Policy>
class SharedAllocator final : public Allocator {
 public:
  SharedAllocator(AllocatorKind kind, Device& device)
      : Allocator(kind, device), memory_(device, stats_), policy_(memory_) {}
  ~SharedAllocator() override { policy_.release_empty(); }

  std::byte* allocate(size_t bytes) override {
    const std::lock_guard lock(mutex_);
    std::byte* data = policy_.allocate(bytes);
    if (!data) {
      policy_.release_empty();
      data = policy_.allocate(bytes);
    }
    if (!data) {
      fail<ExecutionError>("out of memory: cannot allocate ", bytes, " bytes",
                           device().out_of_memory_details());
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
  DeviceMemory memory_;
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
