#include "vm/watchdog.h"

#include <charconv>
#include <chrono>
#include <iterator>

#include "base/error.h"

namespace lissom {
namespace {

// The check may have to wait for the application's lock, such as the GIL, so short calls skip it.
constexpr double kSecondsBetweenInterruptChecks = 0.1;

double now() {
  return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

std::string number_text(double value) {
  char text[32];
  return {text, std::to_chars(text, std::end(text), value).ptr};
}

}  // namespace

Watchdog::Watchdog(std::optional<double> timeout, const std::atomic<uint64_t>& cancellations,
                   const StopFlag* stop, InterruptCheck check_interrupt)
    : timeout_(timeout),
      started_(timeout ? now() : 0),
      cancellations_(cancellations),
      earlier_cancellations_(cancellations.load(std::memory_order_relaxed)),
      stop_(stop),
      check_interrupt_(check_interrupt) {}

// The exception is stored, not thrown, because it cannot unwind through a kernel's frames.
bool Watchdog::poll() noexcept {
  credit_ = kCyclesBetweenPolls;
  try {
    throw_if_due();
    return true;
  } catch (...) {
    reason_ = std::current_exception();
    return false;
  }
}

void Watchdog::throw_if_due() {
  if (cancellations_.load(std::memory_order_relaxed) != earlier_cancellations_ ||
      (stop_ && stop_->is_set.load(std::memory_order_relaxed))) {
    fail<CancelledError>("the call was cancelled");
  }
  const double time = now();
  if (timeout_ && time - started_ >= *timeout_) {
    fail<TimeLimitError>("the call passed its timeout of ", number_text(*timeout_), " s");
  }
  if (!last_interrupt_check_) last_interrupt_check_ = time;
  if (check_interrupt_ && time - *last_interrupt_check_ >= kSecondsBetweenInterruptChecks) {
    check_interrupt_();
    last_interrupt_check_ = now();
  }
}

}  // namespace lissom
