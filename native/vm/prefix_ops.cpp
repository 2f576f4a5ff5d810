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

// A tensor of `length` steps along the axis, of which the first are those of `past`. If the caller
// only appends, it may share the memory of `past`, and gets spare capacity otherwise.
Tensor* PrefixOps::grow(Tensor& past, size_t axis, int64_t length, bool only_appends) const {
  const size_t virtual_device = past.storage->device;
  auto result = workspace.heap.make<Tensor>();
  std::vector<int64_t>& shape = result->shape = past.shape;
  shape[axis] = length;
  result->dtype = past.dtype;
  const auto bytes = dense_bytes(result->dtype, shape);
  if (!bytes || length < past.shape[axis]) trap_shape(function, shape);

  std::shared_ptr<const Prefix> prefix;
  if (only_appends && past.is_prefix) prefix = past.storage->prefix->grow(length);
  const bool is_in_place = prefix != nullptr;
  if (!prefix && only_appends && *bytes > 0 && *bytes < INT64_MAX / 4 &&
      is_likely_to_grow(*past.storage)) {
    const int64_t capacity = length + length / 2 + 1;
    prefix = Prefix::allocate(workspace.memory, virtual_device, *bytes / length * capacity, axis,
                              capacity, length);
  }
  if (prefix) {
    bind_prefix(std::move(prefix), *workspace.heap.make<Storage>(), *result);
    result->storage->writable = true;
  } else {
    const auto storage = workspace.heap.make_storage(*bytes, virtual_device);
    bind_storage(function, *result, *storage, storage->data, 0);
  }
  if (*bytes > 0 && !is_in_place) {
    spend(past.bytes);
    StridedRows(result->dtype, shape, axis)
        .copy(environment.device(virtual_device), result->data, capacity_of(*result, axis),
              past.data, capacity_of(past, axis), past.shape[axis]);
  }
  return result.take();
}

Tensor* PrefixOps::append(Tensor& past, Tensor& added, size_t axis) const {
  make_dense(added);
  prepare(past, axis);
  require_device(function, added, past.storage->device);
  bool is_compatible = added.dtype == past.dtype && added.shape.size() == past.shape.size();
  for (size_t other = 0; is_compatible && other < past.shape.size(); ++other) {
    is_compatible = other == axis || added.shape[other] == past.shape[other];
  }
  int64_t length;
  if (!is_compatible || __builtin_add_overflow(past.shape[axis], added.shape[axis], &length)) {
    trap(function, info(added.dtype).name, " [", join(added.shape), "] cannot be appended to ",
         info(past.dtype).name, " [", join(past.shape), "] along axis ", axis);
  }
  Heap::Ref result(workspace.heap, grow(past, axis, length, /*only_appends=*/true));
  if (added.bytes == 0) return result.take();
  const StridedRows rows(result->dtype, result->shape, axis);
  const int64_t count = added.shape[axis];
  spend(added.bytes);
  rows.copy(environment.device(past.storage->device),
            result->data + past.shape[axis] * rows.step_bytes, capacity_of(*result, axis),
            added.data, count, count);
  return result.take();
}

Tensor* PrefixOps::reserve(Tensor& tensor, size_t axis, int64_t start, int64_t length) const {
  prepare(tensor, axis);
  const bool only_appends = start >= tensor.shape[axis];
  if (length == tensor.shape[axis] && (only_appends || is_exclusive(tensor))) {
    return with_room(tensor, axis);
  }
  const Heap::Ref grown(workspace.heap, grow(tensor, axis, length, only_appends));
  return with_room(*grown, axis);
}

Tensor* PrefixOps::trim(Tensor& whole, size_t axis, int64_t length) const {
  make_dense(whole);
  prepare(whole, axis);
  const Prefix* const prefix = whole.storage->prefix.get();
  if (!prefix && whole.shape[axis] == length) return retain(&whole);
  if (!prefix || prefix->axis() != axis || prefix->length() != length ||
      prefix->capacity() != whole.shape[axis] || prefix->block_bytes() != whole.bytes) {
    trap(function, "a tensor was not reserved for ", length, " steps along axis ", axis);
  }
  auto result = workspace.heap.make<Tensor>();
  result->dtype = whole.dtype;
  result->shape = whole.shape;
  result->shape[axis] = length;
  result->storage = retain(whole.storage);
  result->data = whole.data;
  result->bytes = *dense_bytes(result->dtype, result->shape);
  result->is_prefix = true;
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
