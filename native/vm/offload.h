// One call's use of an accelerator.
#pragma once

#include "vm/accelerator.h"
#include "vm/interpreter.h"

namespace lissom {

// Kernels run there while the bytecode goes on. One that fails raises a flag and skips the element,
// and later ones run all the same, since each checks its own indices. The flag is read before the
// host sees anything that they made.
class Offload {
 public:
  Offload(const Environment& environment, Workspace& workspace, Watch& watch)
      : environment_(environment), workspace_(workspace), watch_(watch) {}
  Offload(const Offload&) = delete;

  // A new reference to the same elements on a device. The tensor is dense, and on the other one.
  Tensor* moved(const Function& function, const Tensor& tensor, size_t device);

  // Where a kernel on that device finds an input.
  std::byte* input_address(const Function& function, const Tensor& tensor, size_t device) const;
  std::byte* output_address(const Function& function, const Tensor& tensor, size_t device) const;

  void launch(Launch& launch);

  // Waits for the device, and throws if one of its kernels has failed, or the call has to stop.
  void settle();

 private:
  Storage* copy_of(const Storage& storage, const std::byte* data, int64_t bytes, size_t device);
  Storage& twin_of(Storage& storage, size_t device);

  const Environment& environment_;
  Workspace& workspace_;
  Watch& watch_;
  std::optional<Buffer> flag_;
  int unchecked_ = 0;  // launches since the first that may have failed, with that one
};

}  // namespace lissom
