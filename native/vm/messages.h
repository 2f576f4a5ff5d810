// The failure messages that bytecode and kernels carry as templates.
#pragma once

#include <string>
#include <string_view>

#include "base/error.h"
#include "base/kernel_abi.h"
#include "format/module.h"

namespace lissom {

// A fault that only running the bytecode can show.
template <class... Parts>
[[noreturn, gnu::cold, gnu::noinline]] void trap(const Function& function, Parts... parts) {
  fail<ExecutionError>(parts..., " (in function '", function.name, "')");
}

// Replaces `{K}` with `values[K]`, and `{{` and `}}` with braces. Anything else stays as it is.
std::string format_message(std::string_view pattern, Span<int64_t> values);

// What went wrong in a kernel, and in which of the model's nodes.
std::string kernel_failure(const Module& module, const CallSite& site, Status status,
                           const int64_t* detail);

}  // namespace lissom
