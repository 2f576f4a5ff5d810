// Converts between DLPack's tensors and the core's.
#pragma once

#include <string_view>
#include <vector>

#include "lissom_dlpack.h"
#include "vm/values.h"

namespace lissom::c {

// The sizes and the row-major strides that a DLTensor points to. DLPack 1.2 forbids null strides.
class DenseShape {
 public:
  // A size of -1 may vary, and makes the strides that depend on it -1 too.
  explicit DenseShape(std::vector<int64_t> sizes);

  // This object must outlive the result.
  DLTensor describe(const std::byte* data, DType dtype) const;

 private:
  std::vector<int64_t> sizes_, strides_;
};

// A dense result on the CPU.
struct Output {
  explicit Output(Result dense)
      : result(std::move(dense)), shape({result.shape.begin(), result.shape.end()}) {}

  DLTensor view() const { return shape.describe(result.data, result.dtype); }

  const Result result;
  const DenseShape shape;
};

// A caller's tensor, whose elements are read anew for each run.
class Input {
 public:
  // Throws an InputError unless the tensor is well formed, on the CPU and of that dtype.
  Input(std::string_view name, const DLTensor& tensor, DType dtype);

  // The caller's own memory if it is dense and aligned, or else a copy. Valid until the next call.
  Argument read();

 private:
  bool is_dense() const;
  void gather(std::byte* to) const;

  const std::byte* data_;
  DType dtype_;
  std::vector<int64_t> shape_, strides_;
  size_t bytes_;
  std::vector<uint64_t> copy_;
};

}  // namespace lissom::c
