#include "system/read_lease.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

#include <algorithm>
#include <cstdint>
#include <cstdio>
#include <iterator>
#include <new>

namespace lissom {
namespace {

// File systems that only this kernel writes to, by statfs's magic numbers. Others, such as FUSE and
// 9p, may grant a lease and still change under it.
constexpr uint32_t kLocalFileSystems[] = {
    0x0000ef53,  // ext2, ext3 and ext4
    0x58465342,  // XFS
    0x9123683e,  // Btrfs
    0xf2f52010,  // F2FS
    0x2fc12fc1,  // ZFS
    0xca451a4e,  // bcachefs
    0x24051905,  // UBIFS
    0x01021994,  // tmpfs
    0x794c7630,  // overlayfs
};

}  // namespace

uint32_t file_system_of(int descriptor) {
  struct statfs system {};
  return fstatfs(descriptor, &system) == 0 ? static_cast<uint32_t>(system.f_type) : 0;
}

bool is_local(int descriptor) {
  return std::count(std::begin(kLocalFileSystems), std::end(kLocalFileSystems),
                    file_system_of(descriptor)) > 0;
}

std::unique_ptr<ReadLease> ReadLease::take(int descriptor, pid_t thread) noexcept {
  std::unique_ptr<ReadLease> lease(new (std::nothrow) ReadLease);
  struct stat status {};
  if (!lease || !is_local(descriptor) || fstat(descriptor, &status) != 0) return nullptr;
  lease->device_ = status.st_dev;
  lease->inode_ = status.st_ino;
  // A lease belongs to an open file description, so it needs one that no other mapping holds.
  char path[32];
  std::snprintf(path, sizeof path, "/proc/self/fd/%d", descriptor);
  const int own = lease->descriptor_ = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  // The receiver is named first: by default SIGIO would go to the process, and end it.
  if (own < 0 || !lease->notify(thread) || fcntl(own, F_SETSIG, kSignal) != 0 ||
      fcntl(own, F_SETLEASE, F_RDLCK) != 0) {
    return nullptr;
  }
  void* const pin = mmap(nullptr, 1, PROT_READ, MAP_PRIVATE, own, 0);
  if (pin == MAP_FAILED) return nullptr;
  lease->pin_ = pin;
  return lease;
}

ReadLease::~ReadLease() {
  if (has_descriptor()) close(descriptor_);
  if (pin_) munmap(pin_, 1);
}

std::unique_ptr<ReadLease> ReadLease::take_another(pid_t thread) const noexcept {
  return has_descriptor() ? take(descriptor_, thread) : nullptr;
}

bool ReadLease::notify(pid_t thread) const {
  const f_owner_ex receiver{F_OWNER_TID, thread};
  return fcntl(descriptor_, F_SETOWN_EX, &receiver) == 0;
}

void ReadLease::end() const {
  if (has_descriptor()) fcntl(descriptor_, F_SETLEASE, F_UNLCK);
}

ReadLease::State ReadLease::state() const {
  if (!has_descriptor()) return State::kBreaking;  // there is no way left to ask
  if (fcntl(descriptor_, F_GETLEASE) == F_RDLCK) return State::kHeld;
  // F_GETLEASE gives F_UNLCK in both cases, but Linux forgets the signal along with the lease.
  return fcntl(descriptor_, F_GETSIG) == kSignal ? State::kBreaking : State::kExpired;
}

// False if the application has closed it. Its number may then name another file.
bool ReadLease::has_descriptor() const {
  struct stat status {};
  return fstat(descriptor_, &status) == 0 && status.st_dev == device_ && status.st_ino == inode_;
}

}  // namespace lissom
