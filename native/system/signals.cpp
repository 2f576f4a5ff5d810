#include "system/signals.h"

#include <pthread.h>

#include <cerrno>
#include <initializer_list>

namespace lissom {
namespace {

RecoverFromBusError recover_from_bus_error = nullptr;
struct sigaction applications_action;

void on_bus_error(int number, siginfo_t* info, void* context) {
  const int saved_errno = errno;
  const bool has_recovered = info->si_code == BUS_ADRERR &&
                             recover_from_bus_error(static_cast<const std::byte*>(info->si_addr));
  errno = saved_errno;
  if (has_recovered) return;
  const struct sigaction& next = applications_action;
  if (next.sa_handler == SIG_DFL || next.sa_handler == SIG_IGN) {
    sigaction(number, &next, nullptr);
    raise(number);
  } else if (next.sa_flags & SA_SIGINFO) {
    next.sa_sigaction(number, info, context);
  } else {
    next.sa_handler(number);
  }
}

}  // namespace

BlockedSignals::BlockedSignals() {
  sigset_t blocked;
  sigfillset(&blocked);
  for (int fault : {SIGSEGV, SIGBUS, SIGFPE, SIGILL}) sigdelset(&blocked, fault);
  pthread_sigmask(SIG_SETMASK, &blocked, &previous_);
}

BlockedSignals::~BlockedSignals() { pthread_sigmask(SIG_SETMASK, &previous_, nullptr); }

void intercept_bus_errors(RecoverFromBusError recover) {
  if (recover_from_bus_error) return;
  recover_from_bus_error = recover;
  sigaction(SIGBUS, nullptr, &applications_action);
  // The application's handler keeps the mask and the flags that it asked for.
  struct sigaction action = applications_action;
  action.sa_sigaction = on_bus_error;
  action.sa_flags |= SA_SIGINFO | SA_ONSTACK;
  sigaction(SIGBUS, &action, nullptr);
}

}  // namespace lissom
