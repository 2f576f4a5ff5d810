#include "vm/values.h"

namespace lissom {
namespace {

Result uninitialised(Device& device, DType dtype, Shape shape) {
  const auto bytes = static_cast<size_t>(*dense_bytes(dtype, shape));
  Buffer buffer(make_allocator(AllocatorKind::kNaive, device), bytes);
  std::byte* const data = buffer.data();
  return {std::move(buffer), data, bytes, dtype, {shape.begin(), shape.end()}};
}

}  // namespace

Result Result::on(Device& device, const std::byte* host, DType dtype, Shape shape) {
  Result result = uninitialised(device, dtype, shape);
  device.upload(result.data, host, result.bytes);
  return result;
}

Result Result::copied_to(Device& target) {
  make_dense();
  Result copy = uninitialised(target, dtype, shape);
  copy_between(target, copy.data, device(), data, bytes);
  return copy;
}

void Result::make_dense() {
  if (!prefix) return;
  data = buffer.emplace(prefix->allocator(), bytes).data();
  std::exchange(prefix, nullptr)->copy_to(data, dtype, shape);
}

Device& Result::device() const {
  if (donor) return *donor_device;
  return prefix ? prefix->allocator()->device() : buffer->device();
}

Argument Result::as_argument() const {
  return {data, dtype, shape, true, prefix, &device(), mirror ? &*mirror : nullptr};
}

}  // namespace lissom
