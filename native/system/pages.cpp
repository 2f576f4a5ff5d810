#include "system/pages.h"

#include <malloc.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstdint>

#include "base/memory.h"

namespace lissom {
namespace {

size_t page_size() { return static_cast<size_t>(sysconf(_SC_PAGESIZE)); }

}  // namespace

size_t gap_to_multiple(const std::byte* address, size_t step) {
  const auto value = reinterpret_cast<uintptr_t>(address);
  return round_up(value, step) - value;
}

std::byte* map_aligned(size_t bytes, int protection) noexcept {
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

void prefer_huge_pages(std::byte* data, size_t bytes) noexcept {
  if (bytes >= kHugePage) madvise(data, bytes, MADV_HUGEPAGE);
}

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

}  // namespace lissom
