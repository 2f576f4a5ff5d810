#pragma once

#include <cstdint>
#include <optional>
#include <unordered_map>

#include "system/fork_safe_mutex.h"

namespace lissom {

// The keys from which kernels compute random numbers. Each stream is a SplitMix64 generator, and
// any number of threads may draw at once. compiler/graph/random_streams.py gives the same keys.
class RandomStreams {
 public:
  // Without a seed, the machine's own stream starts from the system's entropy, and does so again in
  // each forked child.
  explicit RandomStreams(std::optional<uint64_t> seed);

  // From the machine's own stream.
  uint64_t next();
  // From a stream that belongs to `owner` alone, and that `seed` starts.
  uint64_t next(const void* owner, uint64_t seed);

 private:
  uint64_t draw(const void* owner, uint64_t seed);

  const bool has_given_seed_;
  ForkSafeMutex mutex_;  // guards the members below
  uint64_t seed_, seeded_at_depth_;
  std::unordered_map<const void*, uint64_t> draws_;  // by owner, which is null for the machine
};

}  // namespace lissom
