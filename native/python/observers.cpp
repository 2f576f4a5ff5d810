#include "python/observers.h"

#include "base/error.h"
#include "python/gil.h"
#include "python/timers.h"

namespace lissom::python {
namespace {

const Tensor* updated_input(const KernelCall& kernel) {
  for (const Tensor* input : kernel.inputs) {
    if (!kernel.outputs.empty() && input == kernel.outputs[0]) return input;
  }
  return nullptr;
}

// lissom._core.Launch
class PausedLaunch {
 public:
  explicit PausedLaunch(const KernelCall& call) : call_(&call) {}

  const KernelCall& call() const {
    if (!call_) fail<Error>("this launch is over");
    return *call_;
  }

  void run() {
    const KernelCall& kernel = call();
    const WithoutGil unlocked;
    const DefaultFloatMode ieee_mode;
    kernel.launch(nullptr);
    kernel.synchronize();
    has_run_ = true;
  }

  nb::tuple time(const TimingOptions& options, nb::handle prepare) {
    const KernelCall& kernel = call();
    const DefaultFloatMode ieee_mode;
    // A kernel that updates an input in place may add to it at each launch.
    const Tensor* const updated = updated_input(kernel);
    std::vector<std::byte> before(updated ? static_cast<size_t>(updated->bytes) : 0);
    if (updated) kernel.device.download(before.data(), updated->data, before.size());
    nb::tuple timing =
        time_native([&] { kernel.launch(nullptr); }, options, prepare, kernel.device);
    if (updated) {
      kernel.device.upload(updated->data, before.data(), before.size());
      kernel.launch(nullptr);
    }
    kernel.synchronize();
    has_run_ = true;
    return timing;
  }

  nb::tuple copy_of(Span<const Tensor*> tensors, size_t index) const {
    if (index >= tensors.size()) throw nb::index_error();
    const Tensor& tensor = *tensors[index];
    const auto bytes = static_cast<size_t>(tensor.bytes);
    nb::bytearray elements(nullptr, bytes);
    // A constant's tensor points to its host copy, even for a kernel on the accelerator.
    Device& device = tensor.storage->device == kHost ? cpu_device() : call().device;
    device.download(static_cast<std::byte*>(elements.data()), tensor.data, bytes);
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
    const WithGil callback{};
    call_python(sink, nb::bytes(events.data(), events.size() * sizeof(double)),
                nb::int_(row_length));
  };
}

void HookObserver::kernel(const KernelCall& call) {
  const WithGil callback{};
  const nb::object object = nb::cast(PausedLaunch(call));
  // A traceback can keep the object alive.
  const std::unique_ptr<PausedLaunch, void (*)(PausedLaunch*)> launch(
      nb::inst_ptr<PausedLaunch>(object), [](PausedLaunch* ended) { ended->end(); });
  call_python(hook_, object);
  if (!launch->has_run()) launch->run();
}

void bind_observers(nb::module_& core) {
  using namespace nb::literals;
  nb::class_<PausedLaunch>(core, "Launch")
      .def_prop_ro("site", [](const PausedLaunch& self) { return self.call().site; })
      .def_prop_ro("sizes",
                   [](const PausedLaunch& self) {
                     return to_tuple(self.call().sizes, [](int64_t size) { return size; });
                   })
      .def("input",
           [](const PausedLaunch& self, size_t n) { return self.copy_of(self.call().inputs, n); })
      .def("output",
           [](const PausedLaunch& self, size_t n) { return self.copy_of(self.call().outputs, n); })
      .def("run", &PausedLaunch::run)
      .def("time", &PausedLaunch::time, "options"_a, "prepare"_a.none());
  core.def("clock_reading_time", [] { return reading_time(cpu_device()); });
}

}  // namespace lissom::python
