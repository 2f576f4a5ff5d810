#include "vm/drivers.h"

#include <iterator>

#include "base/error.h"
#include "opencl/driver.h"

namespace lissom {
namespace {

// lissom/runtime/drivers.py has a row for each of these.
constexpr Driver kDrivers[] = {
    {opencl::kKind, /*kDLOpenCL*/ 4, opencl::list_devices, opencl::open_device},
};

}  // namespace

Span<Driver> drivers() { return {kDrivers, std::size(kDrivers)}; }

const Driver* find_driver(std::string_view kind) {
  for (const Driver& driver : kDrivers) {
    if (driver.kind == kind) return &driver;
  }
  return nullptr;
}

const Driver& require_driver(std::string_view kind) {
  if (const Driver* driver = find_driver(kind)) return *driver;
  fail<Error>("the native core has no driver for '", kind, "' devices");
}

Device& open_device(const Driver& driver, size_t index) {
  if (Device* device = driver.open_device(index)) return *device;
  const std::vector<DeviceDescription> all = driver.list_devices();
  size_t number = 0;
  const auto show = [&](const DeviceDescription& description) {
    return concat(driver.kind, "(", number++, "), ", description.name);
  };
  fail<Error>("there is no device ", driver.kind, "(", index, "): the drivers offer ",
              all.empty() ? "none" : join(all, show));
}

}  // namespace lissom
