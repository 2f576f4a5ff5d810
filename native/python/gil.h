// Releasing and acquiring the GIL.
#pragma once

#include <unistd.h>

#include "python/bindings.h"
#include "system/float_mode.h"

namespace lissom::python {

// Before 3.14, Python ends a daemon thread that asks for the GIL during shutdown by unwinding its
// stack, which aborts the process if C++ frames are on it. Such a thread sleeps here instead, as it
// does in later versions. `call` uses the C API alone, so nothing else unwinds out of it.
template <class Call>
auto guard_against_shutdown(Call call) {
  try {
    return call();
  } catch (...) {
    while (true) pause();
  }
}

class WithoutGil {
 public:
  WithoutGil() : state_(PyEval_SaveThread()) {}
  WithoutGil(const WithoutGil&) = delete;
  ~WithoutGil() {
    guard_against_shutdown([this] { PyEval_RestoreThread(state_); });
  }

 private:
  PyThreadState* const state_;
};

// For a callback from native code into Python. It also restores the caller's floating-point mode.
class WithGil {
  const CallersFloatMode mode_;
  const nb::gil_scoped_acquire locked_;
};

template <class... Objects>
nb::object call_python(nb::handle function, const Objects&... arguments) {
  return checked(guard_against_shutdown(
      [&] { return PyObject_CallFunctionObjArgs(function.ptr(), arguments.ptr()..., nullptr); }));
}

}  // namespace lissom::python
