#pragma once

#include <mutex>

namespace lissom {

// A mutex that fork() takes first, so that a child never inherits it locked by a thread that it
// does not have. Never hold two at once.
class ForkSafeMutex {
 public:
  ForkSafeMutex();
  ~ForkSafeMutex();

  void lock() { mutex_.lock(); }
  void unlock() { mutex_.unlock(); }

 private:
  std::mutex mutex_;
};

}  // namespace lissom
