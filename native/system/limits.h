// The most that this machine can do, measured: the ceilings of a roofline.
#pragma once

namespace lissom {

struct Limits {
  double flops;             // float32, with a multiply-add as two
  double bytes_per_second;  // read from main memory
};

// Takes a few tenths of a second.
Limits measure_limits(int threads);

}  // namespace lissom
