#pragma once

#include "opencl/device.h"

namespace lissom::opencl {

// Builds a module's OpenCL C, or takes the program from the cache.
std::unique_ptr<const Kernels> load_kernels(OpenclDevice& device, const Module& module,
                                            const std::string& cache_folder);

}  // namespace lissom::opencl
