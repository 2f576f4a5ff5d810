// OpenCL's row in the table of drivers. See vm/drivers.h.
#pragma once

#include "vm/drivers.h"

namespace lissom::opencl {

inline constexpr const char* kKind = "opencl";

// GPUs come first.
std::vector<DeviceDescription> list_devices();
Device* open_device(size_t index);

}  // namespace lissom::opencl
