#include "vm/timing.h"

#include <algorithm>
#include <cmath>

#include "base/memory.h"
#include "system/mapping.h"

namespace lissom {
namespace {

constexpr double kGrowth = 1.618;
// A coarse clock needs a few larger batches before it ticks. A stopped one never will.
constexpr int kMaxZeroReadings = 12;
constexpr double kMaxNumber = 1e15;

void flush_caches(const Mapping& filler) {
  auto* bytes = reinterpret_cast<volatile unsigned char*>(filler.data());
  for (size_t i = 0; i < filler.size(); i += kAlignment) bytes[i] = bytes[i] + 1;
}

int64_t next_number(int64_t number, double elapsed, double wanted) {
  const auto calls = static_cast<double>(number);
  const double needed = elapsed > 0 ? wanted / elapsed * calls : 0;
  return static_cast<int64_t>(std::min(std::ceil(std::max(needed, kGrowth * calls)), kMaxNumber));
}

}  // namespace

Timing time_calls(const std::function<void()>& call, const std::function<void()>& prepare,
                  const TimingOptions& options, Clock& clock) {
  const Mapping filler = Mapping::anonymous(options.cache_flush_bytes);
  const double wanted = options.min_repeat_ms / 1000;
  Timing timing{{}, options.number};
  int zero_readings = 0;

  call();
  for (int64_t done = 0; done < options.repeat; ++done) {
    if (done > 0 && options.cooldown_interval_ms > 0 && done % options.repeats_to_cooldown == 0) {
      clock.sleep(options.cooldown_interval_ms / 1000);
    }
    prepare();
    while (true) {
      flush_caches(filler);
      const double start = clock.now();
      for (int64_t left = timing.number; left > 0; --left) call();
      const double elapsed = std::max(0.0, clock.now() - start);
      if (elapsed >= wanted || (elapsed == 0 && ++zero_readings > kMaxZeroReadings)) {
        timing.seconds.push_back(elapsed / static_cast<double>(timing.number));
        break;
      }
      timing.number = next_number(timing.number, elapsed, wanted);
    }
  }
  return timing;
}

}  // namespace lissom
