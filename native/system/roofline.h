// Measures the CPU's peak arithmetic rate and memory bandwidth, for the roofline model.
#pragma once

namespace lissom {

struct Roofline {
  double flops;             // float32, with a multiply-add as two
  double bytes_per_second;  // read from main memory
};

// Takes a few tenths of a second.
Roofline measure_roofline(int threads);

}  // namespace lissom
