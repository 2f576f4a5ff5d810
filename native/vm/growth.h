// The operations of bytecode on tensors that are, or become, prefixes.
#pragma once

#include "vm/interpreter.h"

namespace lissom {

struct Growth {
  // Each gives a new reference.
  Tensor* append(Tensor& past, Tensor& added, size_t axis) const;
  Tensor* with_room(Tensor& tensor, size_t axis) const;

  // Moves a prefix to memory of its own. Its elements stay as they are.
  void make_dense(Tensor& tensor) const;

  const Environment& environment;
  const Function& function;  // to blame for a fault
  Workspace& workspace;
  Watch& watch;

 private:
  void prepare(Tensor& tensor, size_t axis) const;
  void spend(int64_t bytes) const;
};

}  // namespace lissom
