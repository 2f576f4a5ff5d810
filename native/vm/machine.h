#pragma once

#include <atomic>
#include <memory>
#include <optional>
#include <vector>

#include "format/module.h"
#include "vm/accelerator.h"
#include "vm/allocator.h"
#include "vm/device.h"
#include "vm/externs.h"
#include "vm/heap.h"
#include "vm/observer.h"
#include "vm/random_streams.h"
#include "vm/values.h"
#include "vm/watchdog.h"

namespace lissom {

struct MachineOptions {
  AllocatorKind allocator = AllocatorKind::kPooled;  // the host's
  // By default, as many as affinity and quota allow. Never more than there are CPUs to run them.
  std::optional<int> threads;
  std::optional<double> timeout;       // seconds for each call
  std::optional<size_t> memory_limit;  // bytes for each call
  std::optional<uint64_t> seed;        // by default, from the system's entropy
  InterruptCheck check_interrupt = nullptr;

  // For a module that has an accelerator.
  size_t accelerator = 0;  // its index among the devices of its kind
  AllocatorKind accelerator_allocator = AllocatorKind::kPooled;
  std::string cache_folder{};  // for binaries that its driver compiles; empty for none

  CallExtern call_extern{};  // a module that has glue needs one
};

// A module made ready to run on its devices. Any number of threads may call it at once.
class Machine {
 public:
  // Throws a LoadError if a device cannot run the module's kernels, or constants are missing.
  Machine(std::shared_ptr<const Module> module, const MachineOptions& options);
  Machine(const Machine&) = delete;
  ~Machine();

  // `function` is a public function of the module. Throws an InputError, an ExecutionError, or what
  // the interrupt check threw.
  Results invoke(const Function& function, const Arguments& arguments, Observer* observer = nullptr,
                 const StopFlag* stop = nullptr) const;
  // Checks `arguments` against some of a function's parameters, and gives a copy of them.
  Results snapshot(const Function& function, Span<Parameter> parameters,
                   const Arguments& arguments) const;

  // Uploads the arguments ahead of time. The buffers must outlive the calls that use the arguments.
  std::deque<Buffer> mirror(Arguments& arguments) const;

  // Ends the calls that are running now. Safe in a signal handler.
  void cancel() noexcept { cancellations_.fetch_add(1, std::memory_order_relaxed); }
  // Gives unused memory back to the system.
  void trim() const noexcept;

  const Module& module() const { return *module_; }
  // Null if the module has none.
  Device* accelerator() const { return accelerator_ ? &accelerator_->device() : nullptr; }
  Allocator& allocator(size_t device) const {
    return device == kHost ? *allocator_ : accelerator_.value().allocator();
  }
  int threads() const { return threads_; }

 private:
  struct ConstantObjects {
    Storage storage;
    Tensor tensor;
  };

  template <class Body>
  Results call(const Function& function, Span<Parameter> parameters, const Arguments& arguments,
               Span<Parameter> results, Observer* observer, const StopFlag* stop, Body body) const;

  Buffer uploaded(const std::byte* data, size_t bytes) const;

  const std::shared_ptr<const Module> module_;
  const MachineOptions options_;
  const std::shared_ptr<Allocator> allocator_;
  const int threads_;
  mutable RandomStreams random_;
  const std::unique_ptr<const Kernels> kernels_;
  std::optional<Accelerator> accelerator_;
  std::vector<ConstantObjects> constant_objects_;
  std::vector<Object*> constants_;
  std::atomic<uint64_t> cancellations_{0};
};

}  // namespace lissom
