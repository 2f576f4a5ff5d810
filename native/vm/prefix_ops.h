// The instructions that make and read prefixes: tensors that grow in place. See prefix.h.
#pragma once

#include "vm/interpreter.h"

namespace lissom {

struct PrefixOps {
  // Each gives a new reference.
  Tensor* append(Tensor& past, Tensor& added, size_t axis) const;
  Tensor* with_room(Tensor& tensor, size_t axis) const;
  Tensor* reserve(Tensor& tensor, size_t axis, int64_t start, int64_t length) const;
  Tensor* trim(Tensor& whole, size_t axis, int64_t length) const;

  // Moves a prefix to memory of its own. Its elements stay as they are.
  void make_dense(Tensor& tensor) const;

  const Environment& environment;
  const Function& function;  // named in error messages
  Workspace& workspace;
  Watchdog& watchdog;

 private:
  Tensor* grow(Tensor& past, size_t axis, int64_t length, bool only_appends) const;
  void prepare(Tensor& tensor, size_t axis) const;
  void spend(int64_t bytes) const;
};

}  // namespace lissom
