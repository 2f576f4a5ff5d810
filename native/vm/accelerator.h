#pragma once

#include <deque>
#include <mutex>

#include "vm/allocator.h"
#include "vm/heap.h"

namespace lissom {

// A machine's second device, with the module's kernels and constants on it.
class Accelerator {
 public:
  // Uploads the constants that are direct operands of the device's kernels.
  Accelerator(const Module& module, Device& device, AllocatorKind kind,
              const std::string& cache_folder);
  ~Accelerator() { allocator_->retire(); }

  Device& device() const { return allocator_->device(); }
  Allocator& allocator() const { return *allocator_; }
  const Kernels& kernels() const { return *kernels_; }

  // A constant's copy on the device. One that kernels get through a register is uploaded here, on
  // its first use.
  Storage& constant(size_t index) const;

 private:
  const Module& module_;
  const std::shared_ptr<Allocator> allocator_, constant_allocator_;
  const std::unique_ptr<const Kernels> kernels_;

  mutable std::mutex mutex_;
  mutable std::vector<Storage> constants_;
  mutable std::deque<Buffer> constant_buffers_;
};

}  // namespace lissom
