// The outer layer of every file: header, checksum and sections. See docs/reference/file-format.md.
#pragma once

#include <array>
#include <cstdint>
#include <iterator>
#include <string_view>

#include "base/span.h"
#include "system/mapping.h"

namespace lissom {

static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "the format is read in place");

inline constexpr uint32_t kFormatVersion = 2, kOldestFormatVersion = 1;

// A whole executable, or one of the parts that it can be split into. A position in kFileKinds.
enum class FileKind { kExecutable, kCode, kLibrary, kConstants };

struct FileKindInfo {
  const char* name;
  std::string_view magic;  // as in PNG, these bytes do not survive a transfer in text mode
  const char* description;
};

inline constexpr FileKindInfo kFileKinds[] = {
    {"executable", "\x89LSM\r\n\x1a\n", "a .lsm file"},
    {"code", "\x89LSB\r\n\x1a\n", "the code of an executable"},
    {"library", "\x89LSK\r\n\x1a\n", "a library of kernels"},
    {"constants", "\x89LSW\r\n\x1a\n", "a file of late-bound constants"},
};

// A section's kind is its position in kSectionNames.
enum class Section {
  kStrings,
  kLiterals,
  kConstants,
  kPlacement,
  kKernels,
  kSites,
  kLayouts,
  kFunctions,
  kCode,
  kWeights
};
inline constexpr const char* kSectionNames[] = {"strings", "literals", "constants", "placement",
                                                "kernels", "sites",    "layouts",   "functions",
                                                "code",    "weights"};
inline constexpr size_t kSectionCount = std::size(kSectionNames);

// Identifies the file of late-bound constants that belongs to an executable.
struct Fingerprint {
  uint64_t bytes = 0;  // 0 for no file
  uint64_t checksum = 0;
};

class Container {
 public:
  // Throws a LoadError unless `image` is a whole, undamaged file of this kind and version.
  Container(const Mapping& image, FileKind kind);

  Bytes operator[](Section section) const { return sections_[static_cast<size_t>(section)]; }
  Fingerprint fingerprint() const { return fingerprint_; }

 private:
  std::array<Bytes, kSectionCount> sections_;
  Fingerprint fingerprint_;
};

// The CRC-32C of a part of `mapping`. It releases each block once it is read, so that only the
// weights that calls use stay resident.
uint32_t releasing_checksum(const Mapping& mapping, Bytes part);

}  // namespace lissom
