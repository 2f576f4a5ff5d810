#include "python/externs.h"

#include <algorithm>

#include "base/error.h"
#include "python/gil.h"

namespace lissom::python {
namespace {

nb::tuple copy_of(const Tensor* tensor) {
  return nb::make_tuple(static_cast<int>(tensor->dtype),
                        to_tuple(tensor->shape, [](int64_t size) { return size; }),
                        nb::bytes(tensor->data, static_cast<size_t>(tensor->bytes)));
}

void add_result(nb::handle result, const MakeResult& make_result) {
  const auto code = nb::cast<size_t>(result[0]);
  std::vector<int64_t> shape;
  for (const nb::handle size : nb::object(result[1])) shape.push_back(nb::cast<int64_t>(size));
  BufferView elements;
  if (!elements.acquire(nb::object(result[2]), PyBUF_SIMPLE)) throw nb::python_error();
  const auto dtype = static_cast<DType>(code);
  if (code >= kDTypeCount || dense_bytes(dtype, shape) != elements->len) {
    fail<ExecutionError>("the result of an extern function does not fit its type");
  }
  std::copy_n(elements.bytes().data(), elements->len, make_result(dtype, shape));
}

}  // namespace

CallExtern python_externs(nb::handle functions) {
  return [functions](size_t function, Span<const Tensor*> inputs, const MakeResult& make_result) {
    const WithGil callback{};
    if (function >= nb::len(functions)) {
      fail<ExecutionError>("the executable has no extern function ", function);
    }
    const nb::object results = call_python(functions[function], to_tuple(inputs, copy_of));
    for (const nb::handle result : results) add_result(result, make_result);
  };
}

}  // namespace lissom::python
