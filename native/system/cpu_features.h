#pragma once

#include <string_view>

namespace lissom {

// "x86_64", "aarch64" or "riscv64".
std::string_view host_architecture();

// Whether both the CPU and the operating system support a feature, given by LLVM's name for it. An
// unknown name counts as missing.
bool host_has_feature(std::string_view name);

}  // namespace lissom
