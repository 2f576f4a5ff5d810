#include "python/observers.h"

#include "base/error.h"
#include "python/gil.h"
#include "python/timers.h"

namespace lissom::python {
namespace {

// lissom._core.Launch
class HeldLaunch {
 public:
  explicit HeldLaunch(const KernelCall& call) : call_(&call) {}

  const KernelCall& call() const {
    if (!call_) fail<Error>("this launch is over");
    return *call_;
  }

  void run() {
    const KernelCall& kernel = call();
    const WithoutGil unlocked;
    const DefaultFloatMode ieee_mode;
    kernel.launch(nullptr);
    kernel.settle();
    has_run_ = true;
  }

  nb::tuple time(const TimingOptions& options, nb::handle prepare) {
    const KernelCall& kernel = call();
    const DefaultFloatMode ieee_mode;
    nb::tuple timing =
        time_native([&] { kernel.launch(nullptr); }, options, prepare, kernel.device);
    kernel.settle();
    has_run_ = true;
    return timing;
  }

  nb::tuple copy_of(Span<const Tensor*> tensors, size_t index) const {
    if (index >= tensors.size()) throw nb::index_error();
    const Tensor& tensor = *tensors[index];
    const auto bytes = static_cast<size_t>(tensor.bytes);
    nb::bytearray elements(nullptr, bytes);
    // A constant is named by its place on the host.
    Device& home = tensor.storage->device == kHost ? cpu_device() : call().device;
    home.download(static_cast<std::byte*>(elements.data()), tensor.data, bytes);
    return nb::make_tuple(static_cast<int>(tensor.dtype),
                          to_tuple(tensor.shape, [](int64_t size) { return size; }), elements);
  }

  bool has_run() const { return has_run_; }
  void end() { call_ = nullptr; }

 private:
  const KernelCall* call_;
  bool has_run_ = false;
};

}  // namespace

Recorder::Sink python_sink(nb::handle sink) {
  return [sink](Span<double> events, size_t row_length) {
    const InPython callback{};
    call_python(sink, nb::bytes(events.data(), events.size() * sizeof(double)),
                nb::int_(row_length));
  };
}

void HookObserver::kernel(const KernelCall& call) {
  const InPython callback{};
  const nb::object object = nb::cast(HeldLaunch(call));
  // A traceback can keep the object alive.
  const std::unique_ptr<HeldLaunch, void (*)(HeldLaunch*)> launch(
      nb::inst_ptr<HeldLaunch>(object), [](HeldLaunch* over) { over->end(); });
  call_python(hook_, object);
  if (!launch->has_run()) launch->run();
}

void bind_observers(nb::module_& core) {
  using namespace nb::literals;
  nb::class_<HeldLaunch>(core, "Launch")
      .def_prop_ro("site", [](const HeldLaunch& self) { return self.call().site; })
      .def_prop_ro("sizes",
                   [](const HeldLaunch& self) {
                     return to_tuple(self.call().sizes, [](int64_t size) { return size; });
                   })
      .def("input",
           [](const HeldLaunch& self, size_t n) { return self.copy_of(self.call().inputs, n); })
      .def("output",
           [](const HeldLaunch& self, size_t n) { return self.copy_of(self.call().outputs, n); })
      .def("run", &HeldLaunch::run)
      .def("time", &HeldLaunch::time, "options"_a, "prepare"_a.none());
  core.def("clock_reading_time", [] { return reading_time(cpu_device()); });
}

}  // namespace lissom::python
