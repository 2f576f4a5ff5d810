#include "vm/prefix_ops.h"

#include "vm/tensors.h"

namespace lissom {
namespace {

int64_t capacity_of(const Tensor& tensor, size_t axis) {
  return tensor.is_prefix ? tensor.storage->prefix->capacity() : tensor.shape[axis];
}

// Only a tensor that a call made gets spare capacity. If the caller passed an array of its own, it
// will probably read the result back, which needs dense memory.
bool is_likely_to_grow(const Storage& storage) {
  return storage.owned || storage.was_result || storage.prefix;
}

}  // namespace

Tensor* PrefixOps::append(Tensor& past, Tensor& added, size_t axis) const {
  make_dense(added);
  prepare(past, axis);
  const size_t virtual_device = past.storage->device;
  require_device(function, added, virtual_device);
  auto result = workspace.heap.make<Tensor>();
  std::vector<int64_t>& shape = result->shape = past.shape;
  const bool is_compatible = added.dtype == past.dtype && added.shape.size() == shape.size();
  if (is_compatible) shape[axis] = added.shape[axis];
  if (!is_compatible || shape != added.shape ||
      __builtin_add_overflow(past.shape[axis], added.shape[axis], &shape[axis])) {
    trap(function, info(added.dtype).name, " [", join(added.shape), "] cannot be appended to ",
         info(past.dtype).name, " [", join(past.shape), "] along axis ", axis);
  }
  result->dtype = past.dtype;
  const auto bytes = dense_bytes(result->dtype, shape);
  if (!bytes) trap_shape(function, shape);

  const int64_t length = shape[axis];
  std::shared_ptr<const Prefix> prefix;
  if (past.is_prefix) prefix = past.storage->prefix->grow(length);
  const bool is_in_place = prefix != nullptr;
  if (!prefix && *bytes > 0 && *bytes < INT64_MAX / 4 && is_likely_to_grow(*past.storage)) {
    const int64_t capacity = length + length / 2 + 1;
    prefix = Prefix::allocate(workspace.memory, virtual_device, *bytes / length * capacity, axis,
                              capacity, length);
  }
  if (prefix) {
    bind_prefix(std::move(prefix), *workspace.heap.make<Storage>(), *result);
  } else {
    const auto storage = workspace.heap.make_storage(*bytes, virtual_device);
    bind_storage(function, *result, *storage, storage->data, 0);
  }
  if (*bytes == 0) return result.take();

  const StridedRows rows(result->dtype, shape, axis);
  const int64_t capacity = capacity_of(*result, axis), kept = past.shape[axis];
  Device& device = environment.device(virtual_device);
  spend(is_in_place ? added.bytes : *bytes);
  if (!is_in_place) {
    rows.copy(device, result->data, capacity, past.data, capacity_of(past, axis), kept);
  }
  rows.copy(device, result->data + kept * rows.step_bytes, capacity, added.data, length - kept,
            length - kept);
  return result.take();
}

Tensor* PrefixOps::with_room(Tensor& tensor, size_t axis) const {
  prepare(tensor, axis);
  if (!tensor.is_prefix) return retain(&tensor);
  auto whole = workspace.heap.make<Tensor>();
  whole->dtype = tensor.dtype;
  whole->shape = tensor.shape;
  whole->shape[axis] = capacity_of(tensor, axis);
  bind_storage(function, *whole, *tensor.storage, tensor.data, 0);
  return whole.take();
}

void PrefixOps::make_dense(Tensor& tensor) const {
  if (!tensor.is_prefix) return;
  spend(tensor.bytes);
  auto storage = workspace.heap.make_storage(tensor.bytes, tensor.storage->device);
  tensor.storage->prefix->copy_to(storage->data, tensor.dtype, tensor.shape);
  tensor.data = storage->data;
  tensor.is_prefix = false;
  workspace.heap.release(std::exchange(tensor.storage, storage.take()));
}

void PrefixOps::prepare(Tensor& tensor, size_t axis) const {
  if (axis >= tensor.shape.size()) {
    trap(function, "a tensor of rank ", tensor.shape.size(), " has no axis ", axis);
  }
  if (tensor.is_prefix && tensor.storage->prefix->axis() != axis) make_dense(tensor);
}

void PrefixOps::spend(int64_t bytes) const {
  if (!watchdog.spend(bytes)) watchdog.raise();
}

}  // namespace lissom
