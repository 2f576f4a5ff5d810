#include "vm/growth.h"

#include "vm/tensors.h"

namespace lissom {
namespace {

int64_t capacity_of(const Tensor& tensor, size_t axis) {
  return tensor.is_prefix ? tensor.storage->prefix->capacity() : tensor.shape[axis];
}

// What a call made is likely to grow again. An array of the caller's is likely to be read back.
bool deserves_room(const Storage& storage) {
  return storage.owned || storage.was_result || storage.prefix;
}

}  // namespace

Tensor* Growth::append(Tensor& past, Tensor& added, size_t axis) const {
  make_dense(added);
  prepare(past, axis);
  const size_t home = past.storage->device;
  require_device(function, added, home);
  auto result = workspace.heap.make<Tensor>();
  std::vector<int64_t>& shape = result->shape = past.shape;
  const bool is_alike = added.dtype == past.dtype && added.shape.size() == shape.size();
  if (is_alike) shape[axis] = added.shape[axis];
  if (!is_alike || shape != added.shape ||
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
  if (!prefix && *bytes > 0 && *bytes < INT64_MAX / 4 && deserves_room(*past.storage)) {
    const int64_t capacity = length + length / 2 + 1;
    prefix = Prefix::allocate(workspace.memory, home, *bytes / length * capacity, axis, capacity,
                              length);
  }
  if (prefix) {
    share(std::move(prefix), *workspace.heap.make<Storage>(), *result);
  } else {
    const auto storage = workspace.heap.make_storage(*bytes, home);
    place(function, *result, *storage, storage->data, 0);
  }
  if (*bytes == 0) return result.take();

  const Runs runs(result->dtype, shape, axis);
  const int64_t capacity = capacity_of(*result, axis), kept = past.shape[axis];
  Device& device = environment.device(home);
  spend(is_in_place ? added.bytes : *bytes);
  if (!is_in_place) {
    runs.copy(device, result->data, capacity, past.data, capacity_of(past, axis), kept);
  }
  runs.copy(device, result->data + kept * runs.step_bytes, capacity, added.data, length - kept,
            length - kept);
  return result.take();
}

Tensor* Growth::with_room(Tensor& tensor, size_t axis) const {
  prepare(tensor, axis);
  if (!tensor.is_prefix) return retain(&tensor);
  auto whole = workspace.heap.make<Tensor>();
  whole->dtype = tensor.dtype;
  whole->shape = tensor.shape;
  whole->shape[axis] = capacity_of(tensor, axis);
  place(function, *whole, *tensor.storage, tensor.data, 0);
  return whole.take();
}

void Growth::make_dense(Tensor& tensor) const {
  if (!tensor.is_prefix) return;
  spend(tensor.bytes);
  auto storage = workspace.heap.make_storage(tensor.bytes, tensor.storage->device);
  tensor.storage->prefix->copy_to(storage->data, tensor.dtype, tensor.shape);
  tensor.data = storage->data;
  tensor.is_prefix = false;
  workspace.heap.release(std::exchange(tensor.storage, storage.take()));
}

void Growth::prepare(Tensor& tensor, size_t axis) const {
  if (axis >= tensor.shape.size()) {
    trap(function, "a tensor of rank ", tensor.shape.size(), " has no axis ", axis);
  }
  if (tensor.is_prefix && tensor.storage->prefix->axis() != axis) make_dense(tensor);
}

void Growth::spend(int64_t bytes) const {
  if (!watch.spend(bytes)) watch.raise();
}

}  // namespace lissom
