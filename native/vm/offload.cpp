#include "vm/offload.h"

#include "vm/tensors.h"

namespace lissom {
namespace {

// A launch or a copy takes the driver about this long.
constexpr int64_t kCommandCycles = 1 << 16;
// So that a long loop does not run on after a failure. Few models have as many kernels.
constexpr int kMaxUnchecked = 4096;

}  // namespace

Tensor* Offload::moved(const Function& function, const Tensor& tensor, size_t device) {
  auto result = workspace_.heap.make<Tensor>();
  result->dtype = tensor.dtype;
  result->shape = tensor.shape;
  Storage& storage = *tensor.storage;
  if (storage.prefix || (storage.owned && storage.bytes != tensor.bytes)) {
    const Heap::Fresh copy(workspace_.heap, copy_of(storage, tensor.data, tensor.bytes, device));
    place(function, *result, *copy, copy->data, 0);
  } else {
    Storage& twin = twin_of(storage, device);
    place(function, *result, twin, twin.data, tensor.data - storage.data);
  }
  return result.take();
}

Storage* Offload::copy_of(const Storage& storage, const std::byte* data, int64_t bytes,
                          size_t device) {
  if (device == kHost) settle();
  if (!watch_.spend(kCommandCycles)) watch_.raise();
  Observer* const observer = environment_.observer;
  if (observer) observer->before_copy();
  auto copy = workspace_.heap.make_storage(bytes, device);
  copy_between(environment_.device(device), copy->data, environment_.device(storage.device), data,
               static_cast<size_t>(bytes));
  if (observer) {
    environment_.accelerator->device().synchronize();
    observer->after_copy(bytes);
  }
  return copy.take();
}

// So what a loop reads on the other device is copied once, and not in each iteration.
Storage& Offload::twin_of(Storage& storage, size_t device) {
  if (storage.immortal) {
    if (device == kAccelerator) return environment_.accelerator->constant(storage.constant);
    return *static_cast<Tensor*>(environment_.constants[storage.constant])->storage;
  }
  if (!storage.twin) storage.twin = copy_of(storage, storage.data, storage.bytes, device);
  return *storage.twin;
}

std::byte* Offload::input_address(const Function& function, const Tensor& tensor,
                                  size_t device) const {
  const Storage& storage = *tensor.storage;
  if (storage.immortal && storage.device != device) {
    const std::byte* const host = environment_.module->constants[storage.constant].data;
    std::byte* const start = device == kHost
                                 ? const_cast<std::byte*>(host)
                                 : environment_.accelerator->constant(storage.constant).data;
    return start + (tensor.data - storage.data);
  }
  require_device(function, tensor, device);
  return tensor.data;
}

std::byte* Offload::output_address(const Function& function, const Tensor& tensor,
                                   size_t device) const {
  require_device(function, tensor, device);
  workspace_.heap.release(std::exchange(tensor.storage->twin, nullptr));  // it would be stale
  return tensor.data;
}

void Offload::launch(Launch& launch) {
  const Accelerator& accelerator = *environment_.accelerator;
  if (!watch_.spend(kCommandCycles)) watch_.raise();
  if (!environment_.module->kernels[launch.kernel].failures.empty()) {
    if (!flag_) {
      flag_.emplace(accelerator.allocator().shared_from_this(), sizeof(FailureFlag));
      accelerator.device().clear(flag_->data(), sizeof(FailureFlag));
    }
    launch.flag = flag_->data();
  }
  accelerator.kernels().launch(launch);
  if ((launch.flag || unchecked_ > 0) && ++unchecked_ == kMaxUnchecked) settle();
}

void Offload::settle() {
  Device& device = environment_.accelerator->device();
  FailureFlag flag{};
  if (std::exchange(unchecked_, 0) == 0) {
    device.synchronize();
  } else {
    device.download(reinterpret_cast<std::byte*>(&flag), flag_->data(), sizeof flag);
  }
  if (flag.status == kSuccess) {
    if (!watch_.look()) watch_.raise();
    return;
  }
  const Module& module = *environment_.module;
  const CallSite& site = module.sites.at(static_cast<size_t>(flag.site));
  fail<ExecutionError>(kernel_failure(module, site, flag.status, flag.detail));
}

}  // namespace lissom
