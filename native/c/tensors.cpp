#include "c/tensors.h"

#include <cstring>
#include <utility>

#include "base/error.h"

namespace lissom::c {
namespace {

// Numbers, because older DLPack headers lack the later names.
constexpr uint8_t kBoolCode = 6;
constexpr std::pair<std::string_view, uint8_t> kOpaqueCodes[] = {
    {"bfloat16", kDLBfloat}, {"float8_e4m3fn", 10},   {"float8_e4m3fnuz", 11},
    {"float8_e5m2", 12},     {"float8_e5m2fnuz", 13}, {"float8_e8m0fnu", 14},
};

// DLPack packs the types of less than a byte, and the core does not, so they cross as uint8.
uint8_t code_of(const DTypeInfo& dtype) {
  if (dtype.kind == DTypeKind::kBool) return kBoolCode;
  if (dtype.kind == DTypeKind::kSigned) return kDLInt;
  if (dtype.kind == DTypeKind::kFloat) return kDLFloat;
  for (const auto& [name, code] : kOpaqueCodes) {
    if (name == dtype.name) return code;
  }
  return kDLUInt;
}

DLDataType to_dlpack(DType dtype) {
  return {code_of(info(dtype)), static_cast<uint8_t>(8 * info(dtype).bytes), 1};
}

bool is_same(DLDataType a, DLDataType b) {
  return a.code == b.code && a.bits == b.bits && a.lanes == b.lanes;
}

std::string name_of(DLDataType given) {
  for (size_t index = 0; index < kDTypeCount; ++index) {
    if (is_same(given, to_dlpack(static_cast<DType>(index)))) return kDTypes[index].name;
  }
  return concat("(code ", int{given.code}, ", bits ", int{given.bits}, ", lanes ", int{given.lanes},
                ")");
}

}  // namespace

DenseShape::DenseShape(std::vector<int64_t> sizes)
    : sizes_(std::move(sizes)), strides_(sizes_.size()) {
  int64_t stride = 1;
  for (size_t axis = sizes_.size(); axis-- > 0;) {
    strides_[axis] = stride;
    const int64_t size = sizes_[axis] == 0 ? 1 : sizes_[axis];
    if (stride < 0 || size < 0 || __builtin_mul_overflow(stride, size, &stride)) stride = -1;
  }
}

DLTensor DenseShape::describe(const std::byte* data, DType dtype) const {
  DLTensor tensor{};
  tensor.data = const_cast<std::byte*>(data);
  tensor.device = {kDLCPU, 0};
  tensor.ndim = static_cast<int32_t>(sizes_.size());
  tensor.dtype = to_dlpack(dtype);
  tensor.shape = const_cast<int64_t*>(sizes_.data());
  tensor.strides = const_cast<int64_t*>(strides_.data());
  return tensor;
}

Input::Input(std::string_view name, const DLTensor& tensor, DType dtype) : dtype_(dtype) {
  const auto reject = [&](auto... parts) { fail<InputError>("input '", name, "' ", parts...); };
  if (tensor.device.device_type != kDLCPU) reject("must be on the CPU");
  if (!is_same(tensor.dtype, to_dlpack(dtype))) {
    reject("has dtype ", name_of(tensor.dtype), ", but must have ", name_of(to_dlpack(dtype)));
  }
  if (tensor.ndim < 0 || (tensor.ndim > 0 && !tensor.shape)) reject("has no shape");
  shape_.assign(tensor.shape, tensor.shape + tensor.ndim);
  if (tensor.strides) strides_.assign(tensor.strides, tensor.strides + tensor.ndim);
  const auto bytes = dense_bytes(dtype, shape_);
  if (!bytes) reject("has the impossible shape [", join(shape_), "]");
  bytes_ = static_cast<size_t>(*bytes);
  if (!tensor.data && bytes_ > 0) reject("has no data");
  data_ = tensor.data ? static_cast<const std::byte*>(tensor.data) + tensor.byte_offset : nullptr;
}

Argument Input::read() {
  const bool is_aligned = reinterpret_cast<uintptr_t>(data_) % info(dtype_).bytes == 0;
  if (bytes_ > 0 && is_aligned && is_dense()) return {data_, dtype_, shape_};
  copy_.resize(bytes_ / sizeof(uint64_t) + 1);
  auto* copy = reinterpret_cast<std::byte*>(copy_.data());
  if (bytes_ > 0) gather(copy);
  return {copy, dtype_, shape_};
}

bool Input::is_dense() const {
  int64_t expected = 1;
  for (size_t axis = strides_.size(); axis-- > 0; expected *= shape_[axis]) {
    if (shape_[axis] != 1 && strides_[axis] != expected) return false;
  }
  return true;
}

void Input::gather(std::byte* to) const {
  if (is_dense()) {
    std::memcpy(to, data_, bytes_);
    return;
  }
  const int64_t item = info(dtype_).bytes;
  std::vector<int64_t> index(shape_.size());
  int64_t offset = 0;
  for (const std::byte* end = to + bytes_; to != end; to += item) {
    std::memcpy(to, data_ + offset * item, static_cast<size_t>(item));
    for (size_t axis = shape_.size(); axis-- > 0;) {
      offset += strides_[axis];
      if (++index[axis] < shape_[axis]) break;
      offset -= strides_[axis] * std::exchange(index[axis], 0);
    }
  }
}

}  // namespace lissom::c
