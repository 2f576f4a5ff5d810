// A thread's floating-point mode: how it rounds, whether it flushes denormals, and what traps.
#pragma once

#include <cstdint>

namespace lissom {

// The bits of the control register. The default is IEEE 754's: round to nearest, keep denormals,
// and never trap.
using FloatMode = uint64_t;

#if defined(__x86_64__)

inline constexpr FloatMode kDefaultFloatMode = 0x1f80;
inline constexpr uint32_t kFloatStatusFlags = 0x3f;  // they share the register

inline uint32_t read_mxcsr() {
  uint32_t bits;
  __asm__ volatile("stmxcsr %0" : "=m"(bits) : : "memory");
  return bits;
}
inline FloatMode float_mode() { return read_mxcsr() & ~kFloatStatusFlags; }
inline void set_float_mode(FloatMode mode) {
  const uint32_t bits = static_cast<uint32_t>(mode) | (read_mxcsr() & kFloatStatusFlags);
  __asm__ volatile("ldmxcsr %0" : : "m"(bits) : "memory");
}

#elif defined(__aarch64__)

inline constexpr FloatMode kDefaultFloatMode = 0;

inline FloatMode float_mode() {
  FloatMode mode;
  __asm__ volatile("mrs %0, fpcr" : "=r"(mode) : : "memory");
  return mode;
}
inline void set_float_mode(FloatMode mode) {
  __asm__ volatile("msr fpcr, %0" : : "r"(mode) : "memory");
}

#else  // RISC-V has only a rounding mode

inline constexpr FloatMode kDefaultFloatMode = 0;

inline FloatMode float_mode() {
  FloatMode mode;
  __asm__ volatile("frrm %0" : "=r"(mode) : : "memory");
  return mode;
}
inline void set_float_mode(FloatMode mode) { __asm__ volatile("fsrm %0" : : "r"(mode) : "memory"); }

#endif

// Sets the mode and gives the previous one. Writing the register is slow, and seldom needed.
inline FloatMode exchange_float_mode(FloatMode mode) {
  const FloatMode previous = float_mode();
  if (previous != mode) set_float_mode(mode);
  return previous;
}

// The default mode for the length of a scope, and then the caller's again.
class DefaultFloatMode {
 public:
  DefaultFloatMode() : callers_(exchange_float_mode(kDefaultFloatMode)), outer_(innermost_) {
    innermost_ = this;
  }
  DefaultFloatMode(const DefaultFloatMode&) = delete;
  ~DefaultFloatMode() {
    innermost_ = outer_;
    if (callers_ != kDefaultFloatMode) set_float_mode(callers_);
  }

 private:
  friend class CallersFloatMode;

  static inline thread_local DefaultFloatMode* innermost_ = nullptr;

  FloatMode callers_;
  DefaultFloatMode* const outer_;
};

// Suspends a DefaultFloatMode, if there is one, for a callback into the application. A mode that
// the callback sets is the one that the caller gets back.
class CallersFloatMode {
 public:
  CallersFloatMode() : suspended_(DefaultFloatMode::innermost_) {
    DefaultFloatMode::innermost_ = nullptr;
    if (suspended_) exchange_float_mode(suspended_->callers_);
  }
  CallersFloatMode(const CallersFloatMode&) = delete;
  ~CallersFloatMode() {
    DefaultFloatMode::innermost_ = suspended_;
    if (suspended_) suspended_->callers_ = exchange_float_mode(kDefaultFloatMode);
  }

 private:
  DefaultFloatMode* const suspended_;
};

}  // namespace lissom
