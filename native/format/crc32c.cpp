#include "format/crc32c.h"

#include <algorithm>
#include <array>
#include <vector>

#include "base/memory.h"
#include "system/cpu_count.h"
#include "system/cpu_features.h"
#include "system/thread_pool.h"

#if defined(__x86_64__)
#include <nmmintrin.h>
#elif defined(__aarch64__)
#include <arm_acle.h>
#endif

namespace lissom {
namespace {

// A CRC is a polynomial over GF(2), stored with x^0 in the top bit. With no inversion at either end
// it is linear: crc(a ++ b) = crc(a) * x^(8 |b|) + crc(b). That lets pieces be computed apart.
constexpr uint32_t kPolynomial = 0x82f63b78;
constexpr uint32_t kOne = 0x80000000;

constexpr uint32_t times_x(uint32_t value) { return value >> 1 ^ (value & 1 ? kPolynomial : 0); }

uint32_t multiply(uint32_t a, uint32_t b) {
  uint32_t product = 0;
  for (; a != 0; a <<= 1, b = times_x(b)) {
    if (a & kOne) product ^= b;
  }
  return product;
}

// x^(8 * bytes): the factor that moves a CRC past that many bytes.
uint32_t shift_factor(size_t bytes) {
  uint32_t factor = kOne;
  for (uint32_t square = kOne >> 8; bytes != 0; bytes >>= 1, square = multiply(square, square)) {
    if (bytes & 1) factor = multiply(factor, square);
  }
  return factor;
}

// kTables[k][b] is the CRC of byte b followed by k zeros.
constexpr auto kTables = [] {
  std::array<std::array<uint32_t, 256>, 8> tables{};
  for (uint32_t byte = 0; byte < 256; ++byte) {
    uint32_t crc = byte;
    for (auto& table : tables) {
      for (int bit = 0; bit < 8; ++bit) crc = times_x(crc);
      table[byte] = crc;
    }
  }
  return tables;
}();

uint32_t extend_with_tables(uint32_t crc, Bytes bytes) {
  const std::byte* next = bytes.begin();
  for (; bytes.end() - next >= 8; next += 8) {
    const uint64_t word = load_unaligned<uint64_t>(next) ^ crc;
    crc = 0;
    for (int i = 0; i < 8; ++i) crc ^= kTables[7 - i][word >> 8 * i & 0xff];
  }
  for (; next != bytes.end(); ++next) {
    crc = crc >> 8 ^ kTables[0][(crc ^ std::to_integer<uint32_t>(*next)) & 0xff];
  }
  return crc;
}

using Extend = uint32_t (*)(uint32_t crc, Bytes bytes);

#if defined(__x86_64__)
#define LISSOM_CRC_TARGET "sse4.2"
#define LISSOM_CRC_FEATURE "sse4.2"
#define LISSOM_CRC_WORD _mm_crc32_u64
#elif defined(__aarch64__)
#define LISSOM_CRC_TARGET "+crc"
#define LISSOM_CRC_FEATURE "crc"
#define LISSOM_CRC_WORD __crc32cd
#endif

#ifdef LISSOM_CRC_TARGET
// The instruction has a latency of three cycles and starts every cycle, so three streams fill it.
[[gnu::target(LISSOM_CRC_TARGET)]] uint32_t extend_in_hardware(uint32_t crc, Bytes bytes) {
  const size_t third = bytes.size() / 24 * 8;
  uint64_t a = crc, b = 0, c = 0;
  for (const std::byte* next = bytes.begin(); next != bytes.begin() + third; next += 8) {
    a = LISSOM_CRC_WORD(a, load_unaligned<uint64_t>(next));
    b = LISSOM_CRC_WORD(b, load_unaligned<uint64_t>(next + third));
    c = LISSOM_CRC_WORD(c, load_unaligned<uint64_t>(next + 2 * third));
  }
  const uint32_t factor = shift_factor(third);
  crc = multiply(static_cast<uint32_t>(a), factor) ^ static_cast<uint32_t>(b);
  crc = multiply(crc, factor) ^ static_cast<uint32_t>(c);
  return extend_with_tables(crc, bytes.slice(3 * third, bytes.size() - 3 * third));
}
#endif

Extend fastest_extend() {
#ifdef LISSOM_CRC_TARGET
  if (host_has_feature(LISSOM_CRC_FEATURE)) return extend_in_hardware;
#endif
  return extend_with_tables;
}

constexpr size_t kBlockBytes = kHugePage;

struct Blocks {
  Bytes bytes;
  Extend extend;
  uint32_t* crcs;
  const std::function<void(Bytes)>& done_with;
};

Status checksum_blocks(const int64_t* closure, int64_t begin, int64_t end, void*, int64_t*) {
  const auto& blocks = *reinterpret_cast<const Blocks*>(closure);
  for (int64_t i = begin; i < end; ++i) {
    const Bytes block = blocks.bytes.slice(i * kBlockBytes, kBlockBytes);
    blocks.crcs[i] = blocks.extend(0, block);
    if (blocks.done_with) blocks.done_with(block);
  }
  return kSuccess;
}

}  // namespace

uint32_t crc32c(Bytes bytes, const std::function<void(Bytes)>& done_with, uint32_t before) {
  const Extend extend = fastest_extend();
  std::vector<uint32_t> crcs(bytes.size() / kBlockBytes);
  const size_t covered = crcs.size() * kBlockBytes;
  uint32_t crc = ~before;
  if (!crcs.empty()) {
    const Blocks blocks{bytes, extend, crcs.data(), done_with};
    const Loop loop{checksum_blocks, reinterpret_cast<const int64_t*>(&blocks),
                    static_cast<int64_t>(crcs.size()), static_cast<int64_t>(covered / 8), 0};
    int64_t detail[2];
    ThreadPool::shared().run(loop, usable_cpus(), detail);
    const uint32_t factor = shift_factor(kBlockBytes);
    for (uint32_t block : crcs) crc = multiply(crc, factor) ^ block;
  }
  return ~extend(crc, bytes.slice(covered, bytes.size() - covered));
}

uint32_t crc32c_portable(Bytes bytes) { return ~extend_with_tables(~0u, bytes); }

}  // namespace lissom
