#include "vm/recorder.h"

#include <algorithm>

namespace lissom {
namespace {

constexpr size_t kFixedColumns = 4;
constexpr size_t kRows = 8192;

size_t most_sizes(const Module& module) {
  size_t most = 0;
  for (const Kernel& kernel : module.kernels) most = std::max(most, kernel.sizes);
  return most;
}

}  // namespace

Recorder::Recorder(const Module& module, Clock& clock, Sink sink)
    : clock_(clock), sink_(std::move(sink)), row_length_(kFixedColumns + most_sizes(module)) {
  events_.resize(kRows * row_length_);  // fault the pages in before timing starts
  events_.clear();
  origin_ = clock_.now();
}

void Recorder::kernel(const KernelCall& call) {
  const double start = now();
  double seconds = 0;
  call.launch(&seconds);
  const double end = call.device.is_host() ? now() : start + seconds;
  int64_t bytes = call.outputs.empty() ? 0 : call.outputs[0]->bytes;  // the rest are workspaces
  for (const Tensor* input : call.inputs) bytes += input->bytes;
  log(static_cast<double>(call.site), start, end, static_cast<double>(bytes), call.sizes);
}

void Recorder::after_allocation(size_t bytes_held) {
  log(kAllocation, start_, now(), static_cast<double>(bytes_held), {});
}

void Recorder::after_copy(int64_t bytes) {
  log(kCopy, start_, now(), static_cast<double>(bytes), {});
}

double Recorder::finish() {
  const double end = now();
  flush();
  return end;
}

void Recorder::log(double site, double start, double end, double bytes, Span<int64_t> sizes) {
  for (double column : {site, start, end, bytes}) events_.push_back(column);
  for (size_t i = 0; i < row_length_ - kFixedColumns; ++i) {
    events_.push_back(i < sizes.size() ? static_cast<double>(sizes[i]) : 0);
  }
  if (events_.size() == kRows * row_length_) flush();
}

void Recorder::flush() {
  const double stopped = clock_.now();
  if (!events_.empty()) sink_(events_, row_length_);
  events_.clear();
  origin_ += clock_.now() - stopped;
}

double reading_time(Clock& clock) {
  constexpr int kReadings = 64;
  double least = 1;
  for (int round = 0; round < 16; ++round) {
    const double start = clock.now();
    for (int i = 1; i < kReadings; ++i) clock.now();
    least = std::min(least, (clock.now() - start) / kReadings);
  }
  return least;
}

}  // namespace lissom
