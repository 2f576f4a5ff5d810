// The parts of the native core that differ with the architecture. Link with --wrap=syscall.
#include <cfenv>
#include <cstdint>
#include <cstdio>
#include <cstdlib>

#include "system/cpu_features.h"
#include "system/float_mode.h"

namespace {

const char* probed_extensions = nullptr;

bool rounds_to_nearest() {
  volatile float one = 1, tiny = 1e-10f;
  return one + tiny == one;
}

bool keeps_denormals() {
  volatile float denormal = 1e-40f;
  return denormal + denormal != 0;
}

void report(const char* moment) {
  std::printf("%s: %d %d\n", moment, rounds_to_nearest(), keeps_denormals());
}

}  // namespace

// Stands for riscv_hwprobe, which fails as on an old kernel unless the program has an argument.
extern "C" long __wrap_syscall(long number, int64_t* pair) {
  if (number != 258 || pair[0] != 4 || !probed_extensions) return -1;
  pair[1] = std::atol(probed_extensions);
  return 0;
}

int main(int, char** arguments) {
  probed_extensions = arguments[1];
  std::printf("v: %d\n", lissom::host_has_feature("v"));
  std::fesetround(FE_UPWARD);
#if defined(__aarch64__)
  __builtin_aarch64_set_fpcr(__builtin_aarch64_get_fpcr() | 1 << 24);  // flush to zero
#endif
  {
    const lissom::DefaultFloatMode call;
    {
      const lissom::CallersFloatMode callback;
      report("callback");
    }
    report("call");
  }
  report("caller");
}
