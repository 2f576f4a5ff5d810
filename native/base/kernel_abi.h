// The calling convention of generated kernels. docs/internals/bytecode.md has the rules in full.
#pragma once

#include <cstdint>

namespace lissom {

// Stored in each file. Raise it with any change to this convention.
inline constexpr uint32_t kKernelAbiVersion = 1;

// Zero is success, and a positive status numbers one of the kernel's failure messages. Negative
// ones are the runtime's own, and kernels pass them up unchanged.
using Status = int32_t;
inline constexpr Status kSuccess = 0;
inline constexpr Status kNoScratchMemory = -1;
inline constexpr Status kStopped = -2;  // the call timed out, or was cancelled or interrupted

// Runs iterations [begin, end) of a parallel loop. On failure it may fill `detail[0..1]`.
using Task = Status (*)(const int64_t* closure, int64_t begin, int64_t end, void* scratch,
                        int64_t* detail);

struct KernelContext {
  // `cost` estimates the CPU cycles of the whole loop.
  Status (*parallel_for)(KernelContext*, Task, const int64_t* closure, int64_t count, int64_t cost,
                         int64_t scratch_bytes);
  int64_t detail[2];
};

// `args` holds the input pointers, the output pointers, the sizes, then the number of threads.
using KernelEntry = Status (*)(const int64_t* args, KernelContext* context);

// In an accelerator's memory. The first kernel that fails records the failure here.
struct FailureFlag {
  Status status;
  int32_t site;
  int64_t detail[2];
};

}  // namespace lissom
