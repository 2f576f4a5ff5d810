// Giving up the GIL, and calls that may give it up.
#pragma once

#include <unistd.h>

#include "python/bindings.h"
#include "system/float_mode.h"

namespace lissom::python {

// Before 3.14, Python ends a daemon thread that asks for the GIL during shutdown by unwinding its
// stack, which aborts the process if C++ frames are on it. Such a thread sleeps here instead, as it
// does in later versions. `call` uses the C API alone, so nothing else unwinds out of it.
template <class Call>
auto surviving_shutdown(Call call) {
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
    surviving_shutdown([this] { PyEval_RestoreThread(state_); });
  }

 private:
  PyThreadState* const state_;
};

// For a callback from native code. Python runs in the floating-point mode that it was left in.
class InPython {
  const CallersFloatMode mode_;
  const nb::gil_scoped_acquire locked_;
};

template <class... Objects>
nb::object call_python(nb::handle function, const Objects&... arguments) {
  return checked(surviving_shutdown(
      [&] { return PyObject_CallFunctionObjArgs(function.ptr(), arguments.ptr()..., nullptr); }));
}

}  // namespace lissom::python
