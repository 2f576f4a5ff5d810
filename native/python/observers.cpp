#include "python/observers.h"

#include "base/error.h"
#include "python/gil.h"
#include "python/timers.h"

namespace lissom::python {
namespace {

// lissom._core.Launch
class Launch {
 public:
  Launch(const KernelCall& call, Clock& clock) : call_(&call), clock_(clock) {}

  const KernelCall& call() const {
    if (!call_) fail<Error>("this launch is over");
    return *call_;
  }

  void run() {
    const KernelCall& kernel = call();
    const WithoutGil unlocked;
    kernel.launch();
    has_run_ = true;
  }

  nb::tuple time(const TimingOptions& options, nb::handle prepare) {
    nb::tuple timing = time_native(call().launch, options, prepare, clock_);
    has_run_ = true;
    return timing;
  }

  bool has_run() const { return has_run_; }
  void end() { call_ = nullptr; }

 private:
  const KernelCall* call_;
  Clock& clock_;
  bool has_run_ = false;
};

nb::tuple copy_of(Span<const Tensor*> tensors, size_t index) {
  if (index >= tensors.size()) throw nb::index_error();
  const Tensor& tensor = *tensors[index];
  return nb::make_tuple(static_cast<int>(tensor.dtype),
                        to_tuple(tensor.shape, [](int64_t size) { return size; }),
                        nb::bytearray(tensor.data, static_cast<size_t>(tensor.bytes)));
}

}  // namespace

Recorder::Sink python_sink(nb::handle sink) {
  return [sink](Span<double> events, size_t row_length) {
    const nb::gil_scoped_acquire locked;
    call_python(sink, nb::bytes(events.data(), events.size() * sizeof(double)),
                nb::int_(row_length));
  };
}

void HookObserver::kernel(const KernelCall& call) {
  const nb::gil_scoped_acquire locked;
  const nb::object object = nb::cast(Launch(call, clock_));
  // A traceback can keep the object alive.
  const std::unique_ptr<Launch, void (*)(Launch*)> launch(nb::inst_ptr<Launch>(object),
                                                          [](Launch* over) { over->end(); });
  call_python(hook_, object);
  if (!launch->has_run()) launch->run();
}

void bind_observers(nb::module_& core) {
  using namespace nb::literals;
  nb::class_<Launch>(core, "Launch")
      .def_prop_ro("site", [](const Launch& self) { return self.call().site; })
      .def_prop_ro("sizes",
                   [](const Launch& self) {
                     return to_tuple(self.call().sizes, [](int64_t size) { return size; });
                   })
      .def("input", [](const Launch& self, size_t n) { return copy_of(self.call().inputs, n); })
      .def("output", [](const Launch& self, size_t n) { return copy_of(self.call().outputs, n); })
      .def("run", &Launch::run)
      .def("time", &Launch::time, "options"_a, "prepare"_a.none());
  core.def("clock_reading_time", [] { return reading_time(cpu_device()); });
}

}  // namespace lissom::python
