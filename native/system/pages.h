// Memory that comes straight from the system.
#pragma once

#include <cstddef>

namespace lissom {

// The bytes from `address` to the next multiple of `step`.
size_t gap_to_multiple(const std::byte* address, size_t step);

// Zeroed pages with mmap's `protection`, or null. From kHugePage up they are aligned for huge
// pages.
std::byte* map_aligned(size_t bytes, int protection) noexcept;
// Only advice: without it everything still works, with more TLB misses.
void prefer_huge_pages(std::byte* data, size_t bytes) noexcept;

// Zeroed, writable pages that prefer to be huge, or null.
std::byte* map_pages(size_t bytes) noexcept;
void unmap_pages(std::byte* data, size_t bytes) noexcept;

// Gives the whole pages of a range back to the system. They read as zero afterwards, or as their
// file.
void discard_pages(std::byte* data, size_t bytes) noexcept;

// Gives what `malloc` holds but does not use back to the system.
void trim_native_heap() noexcept;

}  // namespace lissom
