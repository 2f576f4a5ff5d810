#include "vm/machine.h"

#include <algorithm>

#include "base/error.h"
#include "system/cpu_count.h"
#include "system/cpu_features.h"
#include "vm/boundary.h"
#include "vm/interpreter.h"
#include "vm/signature.h"

namespace lissom {
namespace {

void check_host(const Build& build) {
  if (build.architecture != host_architecture()) {
    fail<LoadError>("this executable was compiled for ", build.architecture,
                    ", but this machine is ", host_architecture());
  }
  std::vector<std::string_view> missing;
  for (std::string_view feature : build.features) {
    if (!host_has_feature(feature)) missing.push_back(feature);
  }
  if (!missing.empty()) {
    fail<LoadError>("this executable was compiled for ", build.target,
                    " and needs CPU features that this machine lacks: ", join(missing),
                    ". Compile the model again on this machine, or for a lower target");
  }
}

void check_constants(const Module& module) {
  const auto missing = std::count_if(module.constants.begin(), module.constants.end(),
                                     [](const Constant& constant) { return !constant.data; });
  if (missing == 0) return;
  fail<LoadError>("this executable lacks ", missing, " late-bound constant", missing > 1 ? "s" : "",
                  ": call load_late_bound_consts with their file first");
}

// The thread's workspace for the length of a call. A nested call finds none, and makes its own.
class WorkspaceLease {
 public:
  WorkspaceLease(Allocator& allocator, size_t memory_limit)
      : workspace_(idle_ ? std::move(idle_) : std::make_unique<Workspace>()) {
    workspace_->memory.begin(allocator, memory_limit);
  }
  ~WorkspaceLease() {
    workspace_->stack.reset();
    workspace_->memory.end();
    idle_ = std::move(workspace_);
  }

  Workspace& get() const { return *workspace_; }

 private:
  static inline thread_local std::unique_ptr<Workspace> idle_;
  std::unique_ptr<Workspace> workspace_;
};

}  // namespace

Machine::Machine(std::shared_ptr<const Module> module, Device& device,
                 const MachineOptions& options)
    : module_(std::move(module)),
      device_(device),
      options_(options),
      allocator_(make_allocator(options.allocator, device)),
      threads_(options.threads ? std::clamp(*options.threads, 1, allowed_cpus()) : usable_cpus()),
      random_(options.seed),
      constant_objects_(module_->constants.size()) {
  const Build& build = module_->build();
  check_host(build);
  check_constants(*module_);
  code_ = Mapping::of_code(build.code);
  for (const CallSite& site : module_->sites) {
    std::byte* entry = code_.data() + build.offsets[site.kernel];
    kernels_.push_back(reinterpret_cast<KernelEntry>(entry));
  }
  for (size_t index = 0; index < constant_objects_.size(); ++index) {
    const Constant& constant = module_->constants[index];
    auto& [storage, tensor] = constant_objects_[index];
    storage.immortal = tensor.immortal = true;
    borrow({constant.data, constant.dtype, constant.shape}, storage, tensor);
    constants_.push_back(&tensor);
  }
}

Machine::~Machine() { allocator_->retire(); }

template <class Body>
Results Machine::call(const Function& function, Span<Parameter> parameters,
                      const Arguments& arguments, Span<Parameter> results, Observer* observer,
                      Body body) const {
  if (!function.is_public) fail<InputError>("function '", function.name, "' is private");
  const Environment environment{module_.get(),    constants_.data(), kernels_.data(), &device_,
                                allocator_.get(), &random_,          threads_,        observer};
  Watch watch(options_.timeout, cancellations_, options_.check_interrupt);
  // A call that ran away may have taken far more than any other will, so the pool does not keep it.
  try {
    check_arguments(*module_, parameters, arguments);
    const WorkspaceLease lease(*allocator_, options_.memory_limit.value_or(SIZE_MAX));
    stage_arguments(*module_, arguments, lease.get());
    body(environment, lease.get(), watch);
    return take_results(environment, function, results, lease.get());
  } catch (const std::bad_alloc&) {
    trim();
    fail<ExecutionError>("out of memory in '", function.name, "'");
  } catch (const MemoryLimitError&) {
    trim();
    throw;
  } catch (...) {
    if (watch.has_stopped()) trim();
    throw;
  }
}

Results Machine::invoke(const Function& function, const Arguments& arguments,
                        Observer* observer) const {
  const auto run = [&](const Environment& environment, Workspace& workspace, Watch& watch) {
    interpret(environment, function, workspace, watch);
    device_.synchronize();
  };
  return call(function, function.params, arguments, function.results, observer, run);
}

Results Machine::snapshot(const Function& function, Span<Parameter> parameters,
                          const Arguments& arguments) const {
  // Inputs that come straight back as results are copied.
  return call(function, parameters, arguments, parameters, nullptr, [](auto&...) {});
}

void Machine::trim() const noexcept {
  allocator_->trim();
  trim_native_heap();
}

}  // namespace lissom
