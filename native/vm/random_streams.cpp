#include "vm/random_streams.h"

#include <pthread.h>

#include <mutex>
#include <random>

namespace lissom {
namespace {

constexpr uint64_t kIncrement = 0x9e3779b97f4a7c15;

// How many forks lie between the first process and this one.
uint64_t fork_depth = 0;
[[maybe_unused]] const int stream_fork_handler =
    pthread_atfork(nullptr, nullptr, [] { ++fork_depth; });

uint64_t scramble(uint64_t bits) {
  bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9;
  bits = (bits ^ (bits >> 27)) * 0x94d049bb133111eb;
  return bits ^ (bits >> 31);
}

uint64_t entropy() {
  std::random_device device;
  return std::uniform_int_distribution<uint64_t>()(device);
}

}  // namespace

// Inverted, so that a node whose seed is the machine's does not repeat the machine's keys.
RandomStreams::RandomStreams(std::optional<uint64_t> seed)
    : has_given_seed_(seed), seed_(seed ? ~*seed : entropy()), seeded_at_depth_(fork_depth) {}

uint64_t RandomStreams::next() {
  const std::lock_guard lock(mutex_);
  if (!has_given_seed_ && seeded_at_depth_ != fork_depth) {
    seed_ = entropy();
    seeded_at_depth_ = fork_depth;
  }
  return draw(nullptr, seed_);
}

uint64_t RandomStreams::next(const void* owner, uint64_t seed) {
  const std::lock_guard lock(mutex_);
  return draw(owner, seed);
}

uint64_t RandomStreams::draw(const void* owner, uint64_t seed) {
  return scramble(scramble(seed) + ++draws_[owner] * kIncrement);
}

}  // namespace lissom
