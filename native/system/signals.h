// Sharing the process's signals with the application.
#pragma once

#include <csignal>
#include <cstddef>

namespace lissom {

// Blocks every signal but the faults. A thread that starts meanwhile inherits that mask, and so
// leaves signals to the application's threads.
class BlockedSignals {
 public:
  BlockedSignals();
  BlockedSignals(const BlockedSignals&) = delete;
  ~BlockedSignals();

 private:
  sigset_t previous_;
};

// Runs on the thread that read past the end of a mapped file. True if the read can be tried again.
using RecoverFromBusError = bool (*)(const std::byte* address);

// Any other SIGBUS goes on to the action that it had. Only the first call counts, and calls must
// not overlap.
void intercept_bus_errors(RecoverFromBusError recover);

}  // namespace lissom
