#pragma once

#include <atomic>
#include <memory>
#include <optional>
#include <vector>

#include "format/module.h"
#include "vm/allocator.h"
#include "vm/device.h"
#include "vm/heap.h"
#include "vm/observer.h"
#include "vm/random_streams.h"
#include "vm/values.h"
#include "vm/watch.h"

namespace lissom {

struct MachineOptions {
  AllocatorKind allocator = AllocatorKind::kPooled;
  // By default, as many as affinity and quota allow. Never more than there are CPUs to run them.
  std::optional<int> threads;
  std::optional<double> timeout;       // seconds for each call
  std::optional<size_t> memory_limit;  // bytes for each call
  std::optional<uint64_t> seed;        // by default, from the system's entropy
  InterruptCheck check_interrupt = nullptr;
};

// A module made ready to run on a device. Any number of threads may call it at once.
class Machine {
 public:
  // Throws a LoadError if this CPU cannot run the module's kernels, or constants are missing.
  Machine(std::shared_ptr<const Module> module, Device& device, const MachineOptions& options);
  Machine(const Machine&) = delete;
  ~Machine();

  // `function` is a public function of the module. Throws an InputError, an ExecutionError, or what
  // the interrupt check threw.
  Results invoke(const Function& function, const Arguments& arguments,
                 Observer* observer = nullptr) const;
  // Checks `arguments` against some of a function's parameters, and gives a copy of them.
  Results snapshot(const Function& function, Span<Parameter> parameters,
                   const Arguments& arguments) const;

  // Ends the calls that are running now. Safe in a signal handler.
  void cancel() noexcept { cancellations_.fetch_add(1, std::memory_order_relaxed); }
  // Gives unused memory back to the system.
  void trim() const noexcept;

  const Module& module() const { return *module_; }
  Device& device() const { return device_; }
  MemoryStats memory_stats() const { return allocator_->stats(); }
  int threads() const { return threads_; }

 private:
  struct ConstantObjects {
    Storage storage;
    Tensor tensor;
  };

  template <class Body>
  Results call(const Function& function, Span<Parameter> parameters, const Arguments& arguments,
               Span<Parameter> results, Observer* observer, Body body) const;

  const std::shared_ptr<const Module> module_;
  Device& device_;
  const MachineOptions options_;
  const std::shared_ptr<Allocator> allocator_;
  const int threads_;
  mutable RandomStreams random_;
  Mapping code_;
  std::vector<KernelEntry> kernels_;  // by call site
  std::vector<ConstantObjects> constant_objects_;
  std::vector<Object*> constants_;
  std::atomic<uint64_t> cancellations_{0};
};

}  // namespace lissom
