#include "vm/random_streams.h"

#include <mutex>
#include <random>

namespace lissom {
namespace {

constexpr uint64_t kIncrement = 0x9e3779b97f4a7c15;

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
RandomStreams::RandomStreams(std::optional<uint64_t> seed) : seed_(seed ? ~*seed : entropy()) {}

uint64_t RandomStreams::next() { return next(nullptr, seed_); }

uint64_t RandomStreams::next(const void* owner, uint64_t seed) {
  const std::lock_guard lock(mutex_);
  return scramble(scramble(seed) + ++draws_[owner] * kIncrement);
}

}  // namespace lissom
