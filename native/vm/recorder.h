#pragma once

#include <functional>
#include <vector>

#include "format/module.h"
#include "vm/device.h"
#include "vm/observer.h"

namespace lissom {

// Logs when each kernel, allocation and copy of one call ran, in a buffer of fixed size.
//
// An event is a row of numbers: the call site (or kAllocation, or kCopy), its start and end in
// seconds, the bytes of its tensors (or that the call then holds), and the kernel's sizes. The
// time that the sink takes for a full buffer is not counted. A kernel on an accelerator is waited
// for, and its duration is the one that the device reports.
class Recorder final : public Observer {
 public:
  static constexpr double kAllocation = -1, kCopy = -2;
  using Sink = std::function<void(Span<double> events, size_t row_length)>;

  Recorder(const Module& module, Clock& clock, Sink sink);

  void kernel(const KernelCall& call) override;
  void before_allocation() override { start_ = now(); }
  void after_allocation(size_t bytes_held) override;
  void before_copy() override { start_ = now(); }
  void after_copy(int64_t bytes) override;

  // Gives the sink the last events, and returns the seconds since construction.
  double finish();

 private:
  double now() { return clock_.now() - origin_; }
  void log(double site, double start, double end, double bytes, Span<int64_t> sizes);
  void flush();

  Clock& clock_;
  const Sink sink_;
  const size_t row_length_;
  std::vector<double> events_;
  double origin_ = 0, start_ = 0;
};

// The seconds that reading `clock` adds to an interval.
double reading_time(Clock& clock);

}  // namespace lissom
