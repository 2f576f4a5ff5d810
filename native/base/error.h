#pragma once

#include <stdexcept>

#include "base/text.h"

namespace lissom {

// These mirror the classes of lissom/errors.py.
struct Error : std::runtime_error {
  using std::runtime_error::runtime_error;
};
struct LoadError : Error {
  using Error::Error;
};
struct InputError : Error {
  using Error::Error;
};
struct ExecutionError : Error {
  using Error::Error;
};
struct CancelledError : ExecutionError {
  using ExecutionError::ExecutionError;
};
struct TimeLimitError : ExecutionError {
  using ExecutionError::ExecutionError;
};
struct MemoryLimitError : ExecutionError {
  using ExecutionError::ExecutionError;
};

// Out of line, so that a check on a hot path costs a compare and a branch.
template <class Kind, class... Parts>
[[noreturn, gnu::cold, gnu::noinline]] void fail(Parts... parts) {
  throw Kind(concat(parts...));
}

}  // namespace lissom
