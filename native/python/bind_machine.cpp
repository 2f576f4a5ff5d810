// Running and timing functions.
#include <nanobind/stl/optional.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/error.h"
#include "python/arguments.h"
#include "python/bindings.h"
#include "python/externs.h"
#include "python/flatten.h"
#include "python/gil.h"
#include "python/loaded_module.h"
#include "python/observers.h"
#include "python/results.h"
#include "python/timers.h"
#include "vm/machine.h"

namespace lissom::python {
namespace {

using namespace nb::literals;

// A driver may take seconds to build the kernels.
Machine load(const LoadedModule& loaded, MachineOptions options, nb::handle externs) {
  options.call_extern = python_externs(externs);
  const WithoutGil unlocked;
  return Machine(loaded.module, options);
}

struct SharedMachine {
  SharedMachine(const LoadedModule& loaded, const MachineOptions& options, nb::handle tensor_class,
                nb::callable convert_input, nb::callable key_of, nb::callable class_for,
                nb::tuple extern_functions)
      : externs(std::move(extern_functions)),
        machine(load(loaded, options, externs)),
        converters(machine, tensor_class, std::move(convert_input), std::move(key_of),
                   std::move(class_for)) {}

  const nb::tuple externs;
  Machine machine;
  const Converters converters;
};

// Python runs signal handlers on its main thread alone, so no other needs to wait for the GIL.
void run_signal_handlers() {
  if (syscall(SYS_gettid) != getpid()) return;
  const WithGil callback{};
  if (PyErr_CheckSignals() != 0) throw nb::python_error();
}

// One function of one machine.
class Entry {
 public:
  Entry(const SharedMachine& shared, size_t function)
      : machine_(shared.machine),
        converters_(shared.converters),
        function_(machine_.module().functions.at(function)),
        binder_(machine_.module(), function_, converters_) {}

  nb::object call(const nb::tuple& positional, const nb::dict& named) const {
    Flattener inputs(converters_);
    flatten(positional, named, inputs);
    return unwrapped(without_gil([&] { return machine_.invoke(function_, inputs.arguments()); }));
  }

  nb::object call_until(const nb::tuple& positional, const nb::dict& named,
                        const StopFlag& stop) const {
    Flattener inputs(converters_);
    flatten(positional, named, inputs);
    return unwrapped(without_gil(
        [&] { return machine_.invoke(function_, inputs.arguments(), nullptr, &stop); }));
  }

  // A call whose tensors all start on the host, and end there.
  nb::object round_trip(const nb::tuple& positional, const nb::dict& named) const {
    Flattener inputs(converters_);
    flatten(positional, named, inputs);
    for (Argument& leaf : inputs.arguments().leaves) leaf.mirror = nullptr;
    inputs.arguments().revoke_donations();
    return unwrapped(without_gil([&] {
      Results results = machine_.invoke(function_, inputs.arguments());
      for (Result& result : results.leaves) {
        if (!result.device().is_host()) result.copied_to(cpu_device());
      }
      return results;
    }));
  }

  // A checked copy of each input.
  nb::tuple snapshot(const nb::tuple& positional, const nb::dict& named) const {
    Flattener inputs(converters_);
    flatten(positional, named, inputs);
    inputs.arguments().revoke_donations();
    return without_gil(
        [&] { return machine_.snapshot(function_, function_.params, inputs.arguments()); });
  }

  nb::object snapshot_one(size_t index, nb::object value) const {
    const Parameter& parameter = function_.params.at(index);
    Flattener inputs(converters_);
    inputs.add(parameter, std::move(value));
    inputs.arguments().revoke_donations();
    return without_gil([&] {
      return machine_.snapshot(function_, {&parameter, 1}, inputs.arguments());
    })[0];
  }

  nb::tuple time(const nb::tuple& positional, const nb::dict& named, const TimingOptions& options,
                 nb::handle prepare, size_t clock) const {
    Flattener inputs(converters_);
    flatten(positional, named, inputs);
    inputs.arguments().revoke_donations();  // each call must see the same inputs
    const std::deque<Buffer> mirrors = machine_.mirror(inputs.arguments());
    const auto invoke = [&] { machine_.invoke(function_, inputs.arguments()); };
    return time_native(invoke, options, prepare, machine_.allocator(clock).device());
  }

  // Logs the events of one call to `sink`, and gives its results and its seconds.
  nb::tuple record(const nb::tuple& positional, const nb::dict& named, nb::handle sink,
                   const StopFlag* stop) const {
    Flattener inputs(converters_);
    flatten(positional, named, inputs);
    double seconds = 0;
    const nb::tuple results = without_gil([&] {
      Recorder recorder(machine_.module(), cpu_device(), python_sink(sink));
      Results outcome = machine_.invoke(function_, inputs.arguments(), &recorder, stop);
      seconds = recorder.finish();
      return outcome;
    });
    return nb::make_tuple(unwrapped(results), seconds);
  }

  nb::object observe(const nb::tuple& positional, const nb::dict& named, nb::handle hook) const {
    Flattener inputs(converters_);
    flatten(positional, named, inputs);
    HookObserver observer(hook);
    return unwrapped(
        without_gil([&] { return machine_.invoke(function_, inputs.arguments(), &observer); }));
  }

 private:
  // None, one result, or a tuple of several.
  static nb::object unwrapped(const nb::tuple& results) {
    if (results.size() > 1) return results;
    return results.size() == 1 ? nb::borrow(results[0]) : nb::none();
  }

  void flatten(const nb::tuple& positional, const nb::dict& named, Flattener& inputs) const {
    const std::vector<nb::object> values = binder_.bind(positional, named);
    for (size_t index = 0; index < values.size(); ++index) {
      inputs.add(function_.params[index], values[index]);
    }
  }

  template <class Run>
  nb::tuple without_gil(Run run) const {
    Results results;
    {
      const WithoutGil unlocked;
      results = run();
    }
    return to_python(converters_, std::move(results));
  }

  const Machine& machine_;
  const Converters& converters_;
  const Function& function_;
  const ArgumentBinder binder_;
};

AllocatorKind allocator_kind(bool pooled) {
  return pooled ? AllocatorKind::kPooled : AllocatorKind::kNaive;
}

nb::dict memory_stats(const SharedMachine& self, size_t device) {
  Allocator& allocator = self.machine.allocator(device);
  const MemoryStats stats = allocator.stats();
  nb::dict result;
  result["in_use_bytes"] = stats.in_use_bytes;
  result["peak_bytes"] = stats.peak_bytes;
  result["reserved_bytes"] = stats.reserved_bytes;
  result["allocations"] = stats.allocations;
  result["device_allocations"] = stats.device_allocations;
  result["object_allocations"] = stats.object_allocations;
  if (device == kHost) return result;
  const TransferStats transfers = allocator.device().transfer_stats();
  result["uploads"] = transfers.uploads;
  result["uploaded_bytes"] = transfers.uploaded_bytes;
  result["downloads"] = transfers.downloads;
  result["downloaded_bytes"] = transfers.downloaded_bytes;
  return result;
}

}  // namespace

void bind_machine(nb::module_& core) {
  nb::class_<MachineOptions>(core, "MachineOptions")
      .def(
          "__init__",
          [](MachineOptions* self, bool pooled, std::optional<int> threads,
             std::optional<double> timeout, std::optional<size_t> memory_limit,
             std::optional<uint64_t> seed, size_t accelerator, bool accelerator_pooled,
             const nb::bytes& cache_folder) {
            new (self) MachineOptions{allocator_kind(pooled),
                                      threads,
                                      timeout,
                                      memory_limit,
                                      seed,
                                      run_signal_handlers,
                                      accelerator,
                                      allocator_kind(accelerator_pooled),
                                      cache_folder.c_str()};
          },
          "pooled"_a, "threads"_a.none(), "timeout"_a.none(), "memory_limit"_a.none(),
          "seed"_a.none(), "accelerator"_a, "accelerator_pooled"_a, "cache_folder"_a);

  nb::class_<SharedMachine>(core, "Machine")
      .def(nb::init<const LoadedModule&, const MachineOptions&, nb::handle, nb::callable,
                    nb::callable, nb::callable, nb::tuple>())
      .def("threads", [](const SharedMachine& self) { return self.machine.threads(); })
      .def("memory_stats", memory_stats)
      .def("cancel", [](SharedMachine& self) { self.machine.cancel(); })
      .def("trim", [](const SharedMachine& self) { self.machine.trim(); });

  nb::class_<StopFlag>(core, "StopFlag")
      .def(nb::init<>())
      .def_prop_rw(
          "is_set", [](const StopFlag& self) { return self.is_set.load(); },
          [](StopFlag& self, bool value) { self.is_set = value; });

  nb::class_<Entry>(core, "Entry")
      .def(nb::init<const SharedMachine&, size_t>(), nb::keep_alive<1, 2>())
      .def("call", &Entry::call)
      .def("call_until", &Entry::call_until)
      .def("round_trip", &Entry::round_trip)
      .def("record", &Entry::record, "args"_a, "kwargs"_a, "sink"_a, "stop"_a = nb::none())
      .def("observe", &Entry::observe)
      .def("snapshot", &Entry::snapshot)
      .def("snapshot_one", &Entry::snapshot_one, "index"_a, "value"_a.none())
      .def("time", &Entry::time, "args"_a, "kwargs"_a, "options"_a, "prepare"_a.none(), "clock"_a);
}

}  // namespace lissom::python
