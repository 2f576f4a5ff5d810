#include "system/mapping.h"

#include <fcntl.h>
#include <malloc.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdint>
#include <system_error>

#include "base/error.h"
#include "base/memory.h"

namespace lissom {
namespace {

size_t page_size() { return static_cast<size_t>(sysconf(_SC_PAGESIZE)); }

std::string last_error() { return std::generic_category().message(errno); }

size_t gap_to_multiple(const std::byte* address, size_t step) {
  const auto value = reinterpret_cast<uintptr_t>(address);
  return round_up(value, step) - value;
}

std::byte* map_aligned(size_t bytes, int protection) {
  if (bytes > PTRDIFF_MAX) return nullptr;
  bytes = round_up(bytes, page_size());
  const size_t slack = bytes >= kHugePage ? kHugePage : 0;
  void* address = mmap(nullptr, bytes + slack, protection, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (address == MAP_FAILED) return nullptr;
  auto* start = static_cast<std::byte*>(address);
  if (slack == 0) return start;
  const size_t head = gap_to_multiple(start, kHugePage);
  unmap_pages(start, head);
  unmap_pages(start + head + bytes, slack - head);
  return start + head;
}

// Only advice: without it everything still works, with more TLB misses.
void prefer_huge_pages(std::byte* data, size_t bytes) {
  if (bytes >= kHugePage) madvise(data, bytes, MADV_HUGEPAGE);
}

struct OpenFile {
  int descriptor;
  ~OpenFile() {
    if (descriptor >= 0) close(descriptor);
  }
};

// Linux maps a file's whole huge page at the first touch, whatever the advice, unless that page
// would straddle two page tables. Null if there is no room, which only costs memory.
std::byte* map_misaligned(int descriptor, size_t bytes) {
  constexpr size_t kShift = kHugePage / 2;
  std::byte* room = map_aligned(kShift + bytes, PROT_NONE);
  if (!room) return nullptr;
  unmap_pages(room, kShift);
  if (mmap(room + kShift, bytes, PROT_READ, MAP_PRIVATE | MAP_FIXED, descriptor, 0) != MAP_FAILED) {
    return room + kShift;
  }
  unmap_pages(room + kShift, bytes);
  return nullptr;
}

}  // namespace

std::byte* map_pages(size_t bytes) noexcept {
  std::byte* data = map_aligned(bytes, PROT_READ | PROT_WRITE);
  if (data) prefer_huge_pages(data, bytes);
  return data;
}

void unmap_pages(std::byte* data, size_t bytes) noexcept {
  if (bytes > 0) munmap(data, bytes);
}

void discard_pages(std::byte* data, size_t bytes) noexcept {
  const size_t page = page_size();
  const size_t head = gap_to_multiple(data, page);
  if (bytes >= head + page) madvise(data + head, (bytes - head) / page * page, MADV_DONTNEED);
}

void trim_native_heap() noexcept {
#if defined(__GLIBC__)
  malloc_trim(0);
#endif
}

Mapping::~Mapping() {
  if (!is_borrowed_) unmap_pages(data_, size_);
  if (alias_) unmap_pages(alias_, size_);
}

Mapping Mapping::anonymous(size_t bytes) {
  Mapping mapping;
  if (bytes == 0) return mapping;
  mapping.data_ = map_pages(bytes);
  if (!mapping.data_) fail<Error>("out of memory: cannot map ", bytes, " bytes");
  mapping.size_ = bytes;
  return mapping;
}

Mapping Mapping::of_file(const std::string& path) {
  if (path.find('\0') != std::string::npos) fail<LoadError>("the path contains a null byte");
  // Without O_NONBLOCK, opening a named pipe would wait for a writer.
  const OpenFile file{open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)};
  struct stat status {};
  if (file.descriptor < 0 || fstat(file.descriptor, &status) != 0) fail<LoadError>(last_error());
  if (S_ISDIR(status.st_mode)) fail<LoadError>("it is a directory, not a file");
  if (!S_ISREG(status.st_mode)) fail<LoadError>("it is not a regular file");

  Mapping mapping;
  const auto bytes = static_cast<size_t>(status.st_size);
  if (bytes == 0) return mapping;
  // A file gets huge pages only where its offsets and its addresses are aligned alike.
  mapping.data_ = map_aligned(bytes, PROT_NONE);
  if (!mapping.data_) fail<LoadError>("no room to map its ", bytes, " bytes");
  mapping.size_ = bytes;
  if (mmap(mapping.data_, bytes, PROT_READ, MAP_PRIVATE | MAP_FIXED, file.descriptor, 0) ==
      MAP_FAILED) {
    fail<LoadError>("it cannot be mapped: ", last_error());
  }
  mapping.is_file_ = true;
  prefer_huge_pages(mapping.data_, bytes);
  if (bytes >= kHugePage) mapping.alias_ = map_misaligned(file.descriptor, bytes);
  return mapping;
}

Mapping Mapping::of_memory(Bytes bytes) {
  Mapping mapping;
  if (gap_to_multiple(bytes.data(), kAlignment) == 0) {
    mapping.data_ = const_cast<std::byte*>(bytes.data());
    mapping.size_ = bytes.size();
    mapping.is_borrowed_ = true;
  } else if (!bytes.empty()) {
    mapping = anonymous(bytes.size());
    std::memcpy(mapping.data_, bytes.data(), bytes.size());
    mapping.make_read_only();
  }
  return mapping;
}

Mapping Mapping::of_code(Bytes code) {
  Mapping mapping = anonymous(code.size());
  if (code.empty()) return mapping;
  std::memcpy(mapping.data_, code.data(), code.size());
  mapping.protect(PROT_READ | PROT_EXEC);
  auto* first = reinterpret_cast<char*>(mapping.data_);
  __builtin___clear_cache(first, first + code.size());
  return mapping;
}

void Mapping::make_read_only() { protect(PROT_READ); }

void Mapping::protect(int protection) {
  if (size_ > 0 && mprotect(data_, size_, protection) != 0) {
    fail<LoadError>("cannot change the protection of mapped memory: ", last_error());
  }
}

}  // namespace lissom
