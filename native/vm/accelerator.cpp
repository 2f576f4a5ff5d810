#include "vm/accelerator.h"

namespace lissom {

Accelerator::Accelerator(const Module& module, Device& device, AllocatorKind kind,
                         const std::string& cache_folder)
    : module_(module),
      allocator_(make_allocator(kind, device)),
      constant_allocator_(make_allocator(AllocatorKind::kNaive, device)),
      kernels_(device.load(module, cache_folder)),
      constants_(module.constants.size()) {
  try {
    for (const Function& function : module.functions) {
      for (const Instruction& instruction : decode(function.code)) {
        if (instruction.opcode != Opcode::op_kernel) continue;
        const CallSite& site = module.sites[instruction.operands[0][0]];
        if (module.kernels[site.kernel].device != kAccelerator) continue;
        for (Word input : instruction.operands[1]) {
          if (input < 0) constant(~input);
        }
      }
    }
  } catch (const ExecutionError& error) {
    fail<LoadError>("cannot upload the weights: ", error.what());
  }
}

Storage& Accelerator::constant(size_t index) const {
  const std::lock_guard lock(mutex_);
  Storage& storage = constants_[index];
  if (storage.data) return storage;
  const Constant& source = module_.constants[index];
  Buffer buffer(constant_allocator_, source.bytes);
  device().upload(buffer.data(), source.data, source.bytes);
  storage.data = constant_buffers_.emplace_back(std::move(buffer)).data();
  storage.bytes = static_cast<int64_t>(source.bytes);
  storage.device = kAccelerator;
  storage.constant = static_cast<uint32_t>(index);
  storage.immortal = true;
  return storage;
}

}  // namespace lissom
