#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "format/module.h"
#include "vm/allocator.h"
#include "vm/device.h"
#include "vm/heap.h"
#include "vm/values.h"

namespace lissom {

struct MachineOptions {
  AllocatorKind allocator = AllocatorKind::kPooled;
  // By default, as many as affinity and quota allow. Never more than there are CPUs to run them.
  std::optional<int> threads;
};

// A module made ready to run on a device. Any number of threads may call it at once.
class Machine {
 public:
  // Throws a LoadError if this CPU cannot run the module's kernels.
  Machine(std::shared_ptr<const Module> module, Device& device, const MachineOptions& options);
  Machine(const Machine&) = delete;
  ~Machine();

  // `function` is a public function of the module. Throws an InputError or an ExecutionError.
  std::vector<Result> invoke(const Function& function, Span<Argument> arguments) const;

  const Module& module() const { return *module_; }
  Device& device() const { return device_; }
  Allocator& allocator() const { return *allocator_; }
  int threads() const { return threads_; }

 private:
  struct ConstantObjects {
    Storage storage;
    Tensor tensor;
  };

  Result export_result(const Function& function, Object& object) const;

  const std::shared_ptr<const Module> module_;
  Device& device_;
  const std::shared_ptr<Allocator> allocator_;
  const int threads_;
  Mapping code_;
  std::vector<KernelEntry> kernels_;  // by call site
  std::vector<ConstantObjects> constant_objects_;
  std::vector<Object*> constants_;
};

}  // namespace lissom
