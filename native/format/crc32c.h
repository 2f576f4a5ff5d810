#pragma once

#include <cstdint>
#include <functional>

#include "base/span.h"

namespace lissom {

// CRC-32C (Castagnoli) at memory speed: with the CPU's instruction if it has one, on the pool's
// threads if the input is large. Each block of a large input is then passed to `done_with`.
// `before` is the checksum of any bytes that precede these.
uint32_t crc32c(Bytes bytes, const std::function<void(Bytes)>& done_with = nullptr,
                uint32_t before = 0);

// The same value from tables alone, as a CPU without the instruction computes it.
uint32_t crc32c_portable(Bytes bytes);

}  // namespace lissom
