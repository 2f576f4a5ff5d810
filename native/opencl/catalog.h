// The OpenCL devices of this machine.
#pragma once

#include <vector>

#include "opencl/api.h"
#include "vm/device.h"

namespace lissom::opencl {

struct DeviceInfo {
  DeviceId id;
  std::string name, platform, version, driver;
  const char* type;  // "gpu", "accelerator" or "cpu"
  size_t compute_units, group_items;
  uint64_t local_bytes, memory_bytes, block_bytes;
  bool has_doubles, divides_exactly;
};

// GPUs first. Throws an Error if there is no driver.
const std::vector<DeviceInfo>& catalog();

// Throws an Error if there is no such device.
Device& device(size_t index);

}  // namespace lissom::opencl
