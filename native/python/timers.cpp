#include "python/timers.h"

#include "python/gil.h"

namespace lissom::python {
namespace {

// A clock of Python callables, for tests of the timing loop.
class ScriptedClock final : public Clock {
 public:
  explicit ScriptedClock(nb::handle clock) : clock_(clock) {}

  double now() override { return nb::cast<double>(clock_.attr("now")()); }
  void sleep(double seconds) override { clock_.attr("sleep")(seconds); }

 private:
  nb::handle clock_;
};

nb::tuple timing_entry(const Timing& timing) {
  return nb::make_tuple(to_tuple(timing.seconds, [](double seconds) { return seconds; }),
                        timing.number);
}

// Also lets Ctrl-C through between repeats.
void run_prepare(nb::handle prepare) {
  if (PyErr_CheckSignals() != 0) throw nb::python_error();
  if (!prepare.is_none()) prepare();
}

nb::tuple time_callable(nb::handle function, const nb::tuple& positional, const nb::dict& named,
                        const TimingOptions& options, nb::handle prepare, nb::handle clock) {
  PyObject* keywords = named.size() == 0 ? nullptr : named.ptr();
  const auto call = [&] {
    PyObject* result = PyObject_Call(function.ptr(), positional.ptr(), keywords);
    if (!result) throw nb::python_error();
    Py_DECREF(result);
  };
  ScriptedClock scripted(clock);
  Clock& timer = clock.is_none() ? static_cast<Clock&>(cpu_device()) : scripted;
  return timing_entry(time_calls(
      call, [&] { run_prepare(prepare); }, options, timer));
}

}  // namespace

nb::tuple time_native(const std::function<void()>& call, const TimingOptions& options,
                      nb::handle prepare, Clock& clock) {
  const auto prepare_in_python = [&] {
    const WithGil callback{};
    run_prepare(prepare);
  };
  Timing timing{};
  {
    const WithoutGil unlocked;
    timing = time_calls(call, prepare_in_python, options, clock);
  }
  return timing_entry(timing);
}

void bind_timers(nb::module_& core) {
  using namespace nb::literals;
  nb::class_<TimingOptions>(core, "TimingOptions")
      .def(nb::init<int64_t, int64_t, double, double, int64_t, size_t>(), "number"_a, "repeat"_a,
           "min_repeat_ms"_a, "cooldown_interval_ms"_a, "repeats_to_cooldown"_a,
           "cache_flush_bytes"_a);

  core.def("time_callable", time_callable, "function"_a, "args"_a, "kwargs"_a, "options"_a,
           "prepare"_a.none(), "clock"_a.none());
}

}  // namespace lissom::python
