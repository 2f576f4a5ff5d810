#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <vector>

#include "base/span.h"
#include "system/read_lease.h"

namespace lissom {

// A mapped file, whose pages are shared with other processes and whose bytes never change.
//
// A read lease holds back any writer. A watcher thread then copies the file to private pages, puts
// those at the same addresses, and lets the writer go on. Running calls notice nothing.
//
// The kernel does not wait forever, so the lease of a stopped process can expire. Its bytes are
// then lost: they read as zeros, with no SIGBUS, and `check_intact` throws.
class SharedFile {
 public:
  // Null if nothing can protect the file, which must then be copied.
  static std::unique_ptr<SharedFile> map(int descriptor);

  SharedFile(const SharedFile&) = delete;
  ~SharedFile();

  Bytes bytes() const { return {data_, size_}; }

  // The same bytes, at an address where touching one brings few of its neighbours into the process.
  const std::byte* sparse_alias(Bytes part);
  // The process gives up these pages until they are read again, if they are still the file's.
  void release(Bytes part);

  // Throws a LoadError if the lease has expired, or there was no memory for the copy. It costs one
  // reading of the coarse clock.
  void check_intact();

 private:
  friend class LeaseWatcher;

  SharedFile() = default;

  bool map_views(int descriptor);
  bool contains(const std::byte* address) const;

  // These need the watcher's lock.
  void check_lease();
  void make_private();
  void replace_with_zeros();
  bool replace_view(std::byte* view, Span<Bytes> parts) const;

  std::byte *data_ = nullptr, *alias_ = nullptr;
  size_t size_ = 0;
  std::vector<Bytes> aliased_parts_;

  // Null on a read-only file system, and once the pages are private.
  std::unique_ptr<ReadLease> lease_;
  std::unique_ptr<ReadLease> childs_lease_;  // only during a fork

  std::atomic<int64_t> trusted_until_{INT64_MAX};  // in nanoseconds of the coarse clock
  std::atomic<bool> is_private_{false}, is_lost_{false};
  std::atomic<int> releasing_threads_{0};
};

}  // namespace lissom
