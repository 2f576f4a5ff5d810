// The outer layer of a .lsm file: header, checksum and sections. See docs/file-format.md.
#pragma once

#include <array>
#include <cstdint>
#include <iterator>
#include <string_view>

#include "base/span.h"

namespace lissom {

static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "the format is read in place");

// As in PNG, these bytes do not survive a transfer in text mode.
inline constexpr std::string_view kMagic = "\x89LSM\r\n\x1a\n";
inline constexpr uint32_t kFormatVersion = 1;

// A section's kind is its position in kSectionNames.
enum class Section {
  kStrings,
  kLiterals,
  kConstants,
  kKernels,
  kSites,
  kFunctions,
  kCode,
  kWeights
};
inline constexpr const char* kSectionNames[] = {"strings", "literals",  "constants", "kernels",
                                                "sites",   "functions", "code",      "weights"};
inline constexpr size_t kSectionCount = std::size(kSectionNames);

class Container {
 public:
  // Throws a LoadError unless `image` is a whole, undamaged file of this version.
  explicit Container(Bytes image);

  Bytes operator[](Section section) const { return sections_[static_cast<size_t>(section)]; }

 private:
  std::array<Bytes, kSectionCount> sections_;
};

}  // namespace lissom
