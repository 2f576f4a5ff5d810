#pragma once

#include <sys/types.h>

#include <csignal>
#include <cstdint>
#include <memory>

namespace lissom {

// statfs's magic number for an open file, or 0.
uint32_t file_system_of(int descriptor);
// Whether only this kernel writes to that file system.
bool is_local(int descriptor);

// A read lease of Linux (see fcntl(2)). Whoever opens the file for writing, or truncates it, has to
// wait until the lease ends, and one thread of this process gets a signal.
class ReadLease {
 public:
  // Linux never raises this signal itself, so waiting for it takes none of the application's.
  static constexpr int kSignal = SIGSTKFLT;

  enum class State {
    kHeld,      // no writer has appeared
    kBreaking,  // a writer may be waiting, and the file is still unchanged
    kExpired,   // the kernel gave up waiting, after /proc/sys/fs/lease-break-time
  };

  // A new lease on the file that `descriptor` names, whose signal goes to `thread`. Null if the
  // file is open for writing or has another owner, or if it can change without this kernel's
  // knowledge, as on a network.
  static std::unique_ptr<ReadLease> take(int descriptor, pid_t thread) noexcept;

  ReadLease(const ReadLease&) = delete;
  // The lease ends once no process has this object, which fork() duplicates.
  ~ReadLease();

  // Another lease on the same file, or null.
  std::unique_ptr<ReadLease> take_another(pid_t thread) const noexcept;
  // Sends the signal to `thread` from now on.
  bool notify(pid_t thread) const;
  // Ends the lease at once, even if a child that is about to exec() still has the descriptor.
  void end() const;

  State state() const;

 private:
  ReadLease() = default;

  bool has_descriptor() const;

  int descriptor_ = -1;
  dev_t device_ = 0;
  ino_t inode_ = 0;
  // A daemon may close all descriptors. This mapping then keeps the lease alive.
  void* pin_ = nullptr;
};

}  // namespace lissom
