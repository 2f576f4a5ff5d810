#include "format/container.h"

#include <algorithm>

#include "base/error.h"
#include "base/kernel_abi.h"
#include "base/memory.h"
#include "format/crc32c.h"

namespace lissom {
namespace {

struct Header {
  char magic[8];
  uint32_t checksum;  // of all that follows
  uint32_t format_version;
  uint64_t file_bytes;
  uint32_t kernel_abi_version;
  uint32_t section_count;
};

struct SectionEntry {
  uint64_t kind, offset, bytes;
};

static_assert(sizeof(Header) == 32 && sizeof(SectionEntry) == 24);

// A ModelProto opens with field 1, a one-byte IR version, and then another of its few fields.
bool looks_like_onnx(Bytes image) {
  if (image.size() < 3 || image[0] != std::byte{0x08}) return false;
  const int version = std::to_integer<int>(image[1]);
  const int next_field = std::to_integer<int>(image[2]) >> 3;
  return version < 64 && next_field >= 2 && next_field <= 8;
}

bool starts_like(Bytes image, std::string_view magic) {
  return std::memcmp(image.data(), magic.data(), std::min(image.size(), magic.size())) == 0;
}

void check_magic(Bytes image, FileKind kind) {
  const FileKindInfo& expected = kFileKinds[static_cast<size_t>(kind)];
  if (image.empty()) fail<LoadError>("it is empty, not ", expected.description);
  if (starts_like(image, expected.magic)) return;
  for (const FileKindInfo& other : kFileKinds) {
    if (starts_like(image, other.magic)) {
      fail<LoadError>("it is ", other.description, ", not ", expected.description);
    }
  }
  if (kind == FileKind::kExecutable && looks_like_onnx(image)) {
    fail<LoadError>("it looks like an ONNX model, not a .lsm file: compile it first");
  }
  fail<LoadError>("it is not ", expected.description);
}

void check_version(const char* what, uint32_t found, uint32_t oldest, uint32_t supported) {
  if (oldest <= found && found <= supported) return;
  const bool newer = found > supported;
  fail<LoadError>("it comes from ", newer ? "a newer" : "an older", " version of Lissom (", what,
                  " version ", found, ", where this one reads ", supported, "): ",
                  newer ? "upgrade Lissom or compile the model again" : "compile the model again");
}

Header checked_header(const Mapping& mapping, FileKind kind) {
  const Bytes image = mapping.bytes();
  check_magic(image, kind);
  if (image.size() < sizeof(Header)) fail<LoadError>("it is cut short, within its header");
  const auto header = load_unaligned<Header>(image.data());
  // Another version may define everything after this field differently.
  check_version("format", header.format_version, kOldestFormatVersion, kFormatVersion);
  if (image.size() < header.file_bytes) {
    fail<LoadError>("it is cut short: it has ", image.size(), " of ", header.file_bytes, " bytes");
  }
  if (image.size() > header.file_bytes) {
    fail<LoadError>("it has trailing bytes: ", image.size(), " where its header says ",
                    header.file_bytes);
  }
  constexpr size_t kFirstChecked = offsetof(Header, format_version);
  const Bytes checked = image.slice(kFirstChecked, image.size() - kFirstChecked);
  if (releasing_checksum(mapping, checked) != header.checksum) {
    fail<LoadError>("it is damaged: its checksum does not match its contents");
  }
  check_version("kernel calling convention", header.kernel_abi_version, kKernelAbiVersion,
                kKernelAbiVersion);
  return header;
}

}  // namespace

uint32_t releasing_checksum(const Mapping& mapping, Bytes part) {
  const uint32_t checksum = crc32c(part, [&](Bytes block) { mapping.release(block); });
  mapping.release(mapping.bytes());  // reading one block maps parts of its neighbours again
  return checksum;
}

Container::Container(const Mapping& mapping, FileKind file_kind) {
  const Bytes image = mapping.bytes();
  const Header header = checked_header(mapping, file_kind);
  fingerprint_ = {header.file_bytes, header.checksum};
  size_t end = sizeof(Header) + kSectionCount * sizeof(SectionEntry);
  if (header.section_count != kSectionCount || image.size() < end) {
    fail<LoadError>("its section table is malformed");
  }
  for (size_t kind = 0; kind < kSectionCount; ++kind) {
    const auto entry =
        load_unaligned<SectionEntry>(image.data() + sizeof(Header) + kind * sizeof(SectionEntry));
    if (entry.kind != kind || entry.offset % kAlignment != 0 || entry.offset < end ||
        entry.offset > image.size() || entry.bytes > image.size() - entry.offset) {
      fail<LoadError>("its ", kSectionNames[kind], " section is out of place");
    }
    sections_[kind] = image.slice(entry.offset, entry.bytes);
    end = entry.offset + entry.bytes;
  }
}

}  // namespace lissom
