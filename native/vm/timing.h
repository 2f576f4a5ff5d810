// The one timing loop, under every measurement that Lissom makes.
#pragma once

#include <cstdint>
#include <functional>
#include <vector>

#include "vm/device.h"

namespace lissom {

struct TimingOptions {
  int64_t number = 1;  // calls in a repeat, at first
  int64_t repeat = 1;
  double min_repeat_ms = 0;
  double cooldown_interval_ms = 0;
  int64_t repeats_to_cooldown = 1;
  size_t cache_flush_bytes = 0;
};

struct Timing {
  std::vector<double> seconds;  // the average call of each repeat
  int64_t number;               // calls in the last repeat
};

// Discards one warm-up call, then times `repeat` batches of `number` calls. A batch shorter than
// `min_repeat_ms` is run again with a larger `number`, which later repeats keep. `prepare` runs
// once before each repeat; it, cache flushing and cool-down pauses are not timed.
Timing time_calls(const std::function<void()>& call, const std::function<void()>& prepare,
                  const TimingOptions& options, Clock& clock);

}  // namespace lissom
