#include "opencl/catalog.h"

#include <algorithm>
#include <map>
#include <mutex>

#include "base/error.h"
#include "opencl/device.h"

namespace lissom::opencl {
namespace {

// A driver with nothing to list says so by an error.
template <class Id, class Ask, class... Subject>
std::vector<Id> list(Ask ask, Subject... subject) {
  uint32_t count = 0;
  if (ask(subject..., 0, nullptr, &count) != kOk || count == 0) return {};
  std::vector<Id> ids(count);
  if (ask(subject..., count, ids.data(), nullptr) != kOk) return {};
  return ids;
}

DeviceInfo describe(Platform platform, DeviceId id, const char* type) {
  const auto ask = api().GetDeviceInfo;
  DeviceInfo info;
  info.id = id;
  info.name = text_answer(ask, id, kDeviceName);
  info.platform = text_answer(api().GetPlatformInfo, platform, kPlatformName);
  info.version = text_answer(ask, id, kDeviceVersion);
  info.driver = text_answer(ask, id, kDriverVersion);
  info.type = type;
  info.compute_units = answer<uint32_t>(ask, id, kComputeUnits);
  struct ByAxis {
    size_t items[8];
  };
  info.group_items = std::min(answer<size_t>(ask, id, kMaxGroupItems),
                              answer<ByAxis>(ask, id, kMaxItemsByAxis).items[0]);
  info.local_bytes = answer<uint64_t>(ask, id, kLocalBytes);
  info.memory_bytes = answer<uint64_t>(ask, id, kMemoryBytes);
  info.block_bytes = answer<uint64_t>(ask, id, kMaxBlockBytes);
  info.has_doubles = answer<Flags>(ask, id, kDoubleFloats) != 0;
  info.divides_exactly = (answer<Flags>(ask, id, kSingleFloats) & kExactDivision) != 0;
  return info;
}

std::vector<DeviceInfo> discover() {
  constexpr std::pair<Flags, const char*> kTypes[] = {
      {kGpuType, "gpu"}, {kAcceleratorType, "accelerator"}, {kCpuType, "cpu"}};
  const auto platforms = list<Platform>(api().GetPlatformIDs);
  if (platforms.empty()) {
    fail<Error>("there is no OpenCL driver: the loader finds no platform. ",
                "Install your GPU's driver, or PoCL to run on the CPU");
  }
  std::vector<DeviceInfo> found;
  for (const auto& [flag, type] : kTypes) {
    for (Platform platform : platforms) {
      for (DeviceId id : list<DeviceId>(api().GetDeviceIDs, platform, flag)) {
        const auto is_it = [&](const DeviceInfo& known) { return known.id == id; };
        if (std::none_of(found.begin(), found.end(), is_it)) {
          found.push_back(describe(platform, id, type));
        }
      }
    }
  }
  return found;
}

}  // namespace

const std::vector<DeviceInfo>& catalog() {
  api();
  static const auto* const devices = new std::vector<DeviceInfo>(discover());
  return *devices;
}

Device& device(size_t index) {
  const std::vector<DeviceInfo>& all = catalog();
  if (index >= all.size()) {
    size_t number = 0;
    const auto show = [&](const DeviceInfo& info) {
      return concat("opencl(", number++, "), ", info.name);
    };
    fail<Error>("there is no device opencl(", index, "): the drivers offer ",
                all.empty() ? "none" : join(all, show));
  }
  // Never destroyed: results may be freed after static destructors have run.
  static auto* const opened = new std::map<size_t, OpenclDevice>;
  static std::mutex mutex;
  const std::lock_guard lock(mutex);
  return opened->try_emplace(index, index, all[index]).first->second;
}

}  // namespace lissom::opencl
