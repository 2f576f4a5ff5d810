#include "system/cpu_features.h"

#include <cstdint>

#if defined(__x86_64__)
#include <cpuid.h>

#include <array>
#include <bitset>
#include <iterator>
#else
#include <sys/auxv.h>
#include <unistd.h>
#endif

namespace lissom {

#if defined(__x86_64__)

namespace {

enum Register { kEax, kEbx, kEcx, kEdx };

// The bits of XCR0 that say the operating system saves a feature's registers.
constexpr uint32_t kX87State = 0x01;
constexpr uint32_t kYmmState = 0x06;
constexpr uint32_t kZmmState = 0xe6;

struct Feature {
  std::string_view name;
  uint32_t leaf, subleaf;
  Register reg;
  int bit;
  uint32_t state = 0;
};

constexpr uint32_t kExtendedLeaf = 0x80000001;
constexpr int kOsXsaveBit = 27;

// Sorted by leaf.
constexpr Feature kFeatures[] = {
    {"cx8", 1, 0, kEdx, 8},
    {"cmov", 1, 0, kEdx, 15},
    {"mmx", 1, 0, kEdx, 23},
    {"fxsr", 1, 0, kEdx, 24},
    {"sse", 1, 0, kEdx, 25},
    {"sse2", 1, 0, kEdx, 26},
    {"sse3", 1, 0, kEcx, 0},
    {"ssse3", 1, 0, kEcx, 9},
    {"fma", 1, 0, kEcx, 12, kYmmState},
    {"cx16", 1, 0, kEcx, 13},
    {"sse4.1", 1, 0, kEcx, 19},
    {"sse4.2", 1, 0, kEcx, 20},
    {"crc32", 1, 0, kEcx, 20},
    {"movbe", 1, 0, kEcx, 22},
    {"popcnt", 1, 0, kEcx, 23},
    {"xsave", 1, 0, kEcx, 26, kX87State},
    {"avx", 1, 0, kEcx, 28, kYmmState},
    {"f16c", 1, 0, kEcx, 29, kYmmState},
    {"bmi", 7, 0, kEbx, 3},
    {"avx2", 7, 0, kEbx, 5, kYmmState},
    {"bmi2", 7, 0, kEbx, 8},
    {"avx512f", 7, 0, kEbx, 16, kZmmState},
    {"avx512dq", 7, 0, kEbx, 17, kZmmState},
    {"avx512cd", 7, 0, kEbx, 28, kZmmState},
    {"avx512bw", 7, 0, kEbx, 30, kZmmState},
    {"avx512vl", 7, 0, kEbx, 31, kZmmState},
    {"avx512vbmi", 7, 0, kEcx, 1, kZmmState},
    {"avx512vnni", 7, 0, kEcx, 11, kZmmState},
    {"avx512fp16", 7, 0, kEdx, 23, kZmmState},
    {"avxvnni", 7, 1, kEax, 4, kYmmState},
    {"avx512bf16", 7, 1, kEax, 5, kZmmState},
    {"sahf", kExtendedLeaf, 0, kEcx, 0},
    {"lzcnt", kExtendedLeaf, 0, kEcx, 5},
    {"prfchw", kExtendedLeaf, 0, kEcx, 8},
};

// Zeros for a leaf that the CPU lacks.
std::array<uint32_t, 4> cpuid(uint32_t leaf, uint32_t subleaf) {
  std::array<uint32_t, 4> words{};
  __get_cpuid_count(leaf, subleaf, &words[kEax], &words[kEbx], &words[kEcx], &words[kEdx]);
  return words;
}

uint32_t saved_state() {
  if (!(cpuid(1, 0)[kEcx] >> kOsXsaveBit & 1)) return 0;
  uint32_t low, high;
  __asm__ volatile("xgetbv" : "=a"(low), "=d"(high) : "c"(0));
  return low;
}

std::bitset<std::size(kFeatures)> detect() {
  std::bitset<std::size(kFeatures)> present;
  const uint32_t state = saved_state();
  std::array<uint32_t, 4> words{};
  for (size_t i = 0; i < present.size(); ++i) {
    const Feature& feature = kFeatures[i];
    // CPUID traps to the hypervisor, so ask once for each leaf.
    if (i == 0 || feature.leaf != kFeatures[i - 1].leaf ||
        feature.subleaf != kFeatures[i - 1].subleaf) {
      words = cpuid(feature.leaf, feature.subleaf);
    }
    present[i] = (words[feature.reg] >> feature.bit & 1) && (feature.state & ~state) == 0;
  }
  return present;
}

}  // namespace

std::string_view host_architecture() { return "x86_64"; }

bool host_has_feature(std::string_view name) {
  static const auto present = detect();
  for (size_t i = 0; i < present.size(); ++i) {
    if (kFeatures[i].name == name) return present[i];
  }
  return false;
}

// Initialised at start-up: a child forked during lazy initialisation would deadlock on its guard.
[[maybe_unused]] static const bool early_detection = host_has_feature("sse2");

#elif defined(__aarch64__)

std::string_view host_architecture() { return "aarch64"; }

bool host_has_feature(std::string_view name) {
  static constexpr struct {
    std::string_view name;
    unsigned long entry;
    int bit;
  } kFeatures[] = {
      {"neon", AT_HWCAP, 1},     {"crc", AT_HWCAP, 7},    {"fullfp16", AT_HWCAP, 10},
      {"dotprod", AT_HWCAP, 20}, {"i8mm", AT_HWCAP2, 13}, {"bf16", AT_HWCAP2, 14},
  };
  for (const auto& feature : kFeatures) {
    if (feature.name == name) return getauxval(feature.entry) >> feature.bit & 1;
  }
  return false;
}

#elif defined(__riscv) && __riscv_xlen == 64

namespace {

// Version 0.7.1 of the vector extension has other encodings, and vendors' kernels report it as `v`.
bool has_ratified_vectors() {
  // These come from <asm/hwprobe.h>, which older toolchains lack.
  constexpr long kHwprobeSyscall = 258;
  constexpr int64_t kExtensionsKey = 4;
  constexpr uint64_t kVectorBit = 1 << 2;
  struct {
    int64_t key;
    uint64_t value;
  } probe{kExtensionsKey, 0};
  if (syscall(kHwprobeSyscall, &probe, 1L, 0L, nullptr, 0L) == 0 && probe.key == kExtensionsKey) {
    return probe.value & kVectorBit;
  }
  // Before Linux 6.4, ask the CPU. This is `vsetvli length, zero, e8, m1, ta, ma`, whose last two
  // flags are reserved in 0.7.1, which therefore gives a length of 0.
  uint64_t length;
  __asm__ volatile(".insn i 0x57, 7, %0, zero, 0xc0" : "=r"(length));
  return length != 0;
}

}  // namespace

std::string_view host_architecture() { return "riscv64"; }

// Linux gives a bit for each extension that is named by one letter.
bool host_has_feature(std::string_view name) {
  const bool is_letter = name.size() == 1 && name[0] >= 'a' && name[0] <= 'z';
  if (!is_letter || !(getauxval(AT_HWCAP) >> (name[0] - 'a') & 1)) return false;
  return name != "v" || has_ratified_vectors();
}

#else
#error "Lissom runs on x86-64, AArch64 and 64-bit RISC-V"
#endif

}  // namespace lissom
