#include "vm/machine.h"

#include <algorithm>

#include "base/error.h"
#include "system/cpu_count.h"
#include "system/cpu_features.h"
#include "vm/interpreter.h"
#include "vm/signature.h"

namespace lissom {
namespace {

void check_host(const Module& module) {
  if (module.architecture != host_architecture()) {
    fail<LoadError>("this executable was compiled for ", module.architecture,
                    ", but this machine is ", host_architecture());
  }
  std::vector<std::string_view> missing;
  for (std::string_view feature : module.features) {
    if (!host_has_feature(feature)) missing.push_back(feature);
  }
  if (!missing.empty()) {
    fail<LoadError>("this executable was compiled for ", module.target,
                    " and needs CPU features that this machine lacks: ", join(missing),
                    ". Compile the model again on this machine, or for a lower target");
  }
}

// Points a tensor at memory that someone else owns. Having no owner, it is never written.
void borrow(const Argument& source, Storage& storage, Tensor& tensor) {
  tensor.shape.assign(source.shape.begin(), source.shape.end());
  tensor.dtype = source.dtype;
  tensor.data = storage.data = const_cast<std::byte*>(source.data);
  tensor.bytes = storage.bytes = *dense_bytes(source.dtype, source.shape);
  tensor.storage = retain(&storage);
}

// The thread's workspace for the length of a call. A nested call finds none, and makes its own.
class WorkspaceLease {
 public:
  WorkspaceLease() : workspace_(idle_ ? std::move(idle_) : std::make_unique<Workspace>()) {}
  ~WorkspaceLease() {
    workspace_->stack.reset();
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
      allocator_(make_allocator(options.allocator, device)),
      threads_(options.threads ? std::clamp(*options.threads, 1, allowed_cpus()) : usable_cpus()),
      constant_objects_(module_->constants.size()) {
  check_host(*module_);
  code_ = Mapping::of_code(module_->code);
  for (const CallSite& site : module_->sites) {
    std::byte* entry = code_.data() + module_->kernels[site.kernel].offset;
    kernels_.push_back(reinterpret_cast<KernelEntry>(entry));
  }
  for (size_t index = 0; index < constant_objects_.size(); ++index) {
    const Constant& constant = module_->constants[index];
    auto& [storage, tensor] = constant_objects_[index];
    storage.immortal = tensor.immortal = true;
    borrow({constant.data.data(), constant.dtype, constant.shape}, storage, tensor);
    constants_.push_back(&tensor);
  }
}

Machine::~Machine() { allocator_->retire(); }

std::vector<Result> Machine::invoke(const Function& function, Span<Argument> arguments) const {
  if (!function.is_public) fail<InputError>("function '", function.name, "' is private");
  check_arguments(function, arguments);
  try {
    const WorkspaceLease lease;
    Workspace& workspace = lease.get();
    for (const Argument& argument : arguments) {
      const auto storage = workspace.heap.make<Storage>();
      const auto tensor = workspace.heap.make<Tensor>();
      borrow(argument, *storage, *tensor);
      workspace.stack.stage(&*tensor);
    }
    interpret(
        {module_.get(), constants_.data(), kernels_.data(), &device_, allocator_.get(), threads_},
        function, workspace);
    device_.synchronize();

    std::vector<Result> results;
    results.reserve(function.results.size());
    for (Object* object : workspace.stack.staged_objects()) {
      results.push_back(export_result(function, *object));
    }
    return results;
  } catch (const std::bad_alloc&) {
    fail<ExecutionError>("out of memory in '", function.name, "'");
  }
}

// A result takes its storage with it, unless that is borrowed, went to an earlier result, or is far
// larger than the result (an arena, say). Then it is copied.
Result Machine::export_result(const Function& function, Object& object) const {
  if (object.kind != ObjectKind::kTensor) {
    fail<ExecutionError>("'", function.name, "' gave ",
                         kObjectKindNames[static_cast<size_t>(object.kind)], ", not a tensor");
  }
  constexpr int64_t kHarmlessWaste = 4096;
  const auto& tensor = static_cast<const Tensor&>(object);
  const auto bytes = static_cast<size_t>(tensor.bytes);
  Storage& storage = *tensor.storage;
  if (storage.owner && storage.bytes - tensor.bytes <= std::max(tensor.bytes, kHarmlessWaste)) {
    storage.owner = nullptr;
    return {Buffer(allocator_, storage.data, static_cast<size_t>(storage.bytes)), tensor.data,
            bytes, tensor.dtype, tensor.shape};
  }
  Buffer copy(allocator_, allocator_->allocate(bytes), bytes);
  std::byte* data = copy.data();
  device_.copy(data, tensor.data, bytes);
  return {std::move(copy), data, bytes, tensor.dtype, tensor.shape};
}

}  // namespace lissom
