"""The virtual machine that also measures and shows what it runs."""

import dataclasses
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from lissom import _core
from lissom.errors import Error, InputError
from lissom.forks import Lock
from lissom.measure.leaves import paired_results
from lissom.measure.sampler import take_turns
from lissom.profiling import intermediates
from lissom.profiling.collectors import MetricCollector
from lissom.profiling.metrics import Hook, checked_collectors, collect
from lissom.profiling.report import Report
from lissom.profiling.rows import make_report
from lissom.profiling.sites import SiteDetails, read_sites
from lissom.profiling.tally import Tally, work_of_call
from lissom.runtime.archives import write_archive
from lissom.runtime.device import Device
from lissom.runtime.executable import Executable
from lissom.runtime.function import Named, Positional, VMFunction
from lissom.runtime.inputs import Array
from lissom.runtime.paths import PathLike
from lissom.runtime.program import Parameter
from lissom.runtime.signature import signature
from lissom.runtime.tensor import Tensor
from lissom.runtime.timing import BenchmarkResult, timing_options
from lissom.runtime.vm import VirtualMachine

_PROFILE_SECONDS = 0.5
_WARM_UP_SECONDS = 0.05
_MAX_RUNS = 100


class _ProfiledFunction(VMFunction):
    __slots__ = ("_run",)

    def __init__(
        self, function: VMFunction, run: Callable[[VMFunction, Positional, Named], Any]
    ) -> None:
        super().__init__(function.name, function._params, function._entry, function._devices)
        self._run = run

    def _call(self, args: Positional, kwargs: Named) -> Any:
        return self._run(self, args, self._named(args, kwargs))


class VirtualMachineProfiler(VirtualMachine):
    """A `VirtualMachine`, with the same arguments, that times each kernel of each run.

    It keeps a copy of the last run's inputs, on which the debugging methods run again.
    """

    def __init__(
        self,
        exe: Executable,
        device: Device | Sequence[Device] | None = None,
        memory_cfg: str | Mapping[Device, str] | None = None,
        **options: Any,
    ) -> None:
        super().__init__(exe, device, memory_cfg, **options)
        self._exe, self._sites = exe, read_sites(exe._module)
        self._functions = {
            name: _ProfiledFunction(function, self._run_and_count)
            for name, function in self._functions.items()
        }
        self._lock = Lock()
        self.reset()

    def reset(self) -> None:
        """Forgets the runs so far."""
        with self._lock():
            self._tally = Tally(self._sites)
            self._last: tuple[VMFunction, Positional] | None = None

    def get_report(self) -> Report:
        """The totals of all calls of functions since the last `reset`."""
        tally = Tally(self._sites)
        with self._lock():
            tally.add(self._tally)
        return self._report(tally, per_run=False)

    def get_stat(self, sort_by_time: bool = True) -> str:
        """`get_report()` as a table."""
        return self.get_report().table(sort=sort_by_time)

    def profile(
        self,
        /,
        *args: object,
        func_name: str = "main",
        collectors: Sequence[MetricCollector] | None = None,
        **kwargs: object,
    ) -> Report:
        """Reports the mean of up to 100 warm runs, in about half a second.

        These runs do not count towards `get_report` and `get_stat`.

        Args:
            *args: The inputs, as for `invoke`. They may also be given by name.
            func_name: The function to run.
            collectors: Counters to read around each kernel. Each gets one more run, so that reading
                it does not affect the times.
        """
        function, chosen = self._function(func_name), checked_collectors(collectors)
        inputs = function._entry.snapshot(*function._inputs(args, kwargs))
        self._last = function, inputs

        def record() -> Tally:
            return Tally.record(self._sites, function._entry, inputs)[0]

        for seconds in (_WARM_UP_SECONDS, _PROFILE_SECONDS):
            runs = list(take_turns([record], 1, seconds=seconds, max_rounds=_MAX_RUNS))
        tally = Tally(self._sites)
        for [run] in runs:
            tally.add(run.finish())
        metrics, notes = collect(chosen, self._observe)
        for site in metrics.keys() & tally.totals.keys():
            tally.totals[site].metrics = metrics[site]
        return self._report(tally, per_run=True, notes=notes)

    def run_individual(self, number: int = 10, repeat: int = 1, min_repeat_ms: float = 0) -> Report:
        """Times each kernel alone, on the tensors that it first gets in the last run.

        A row is one call: the mean of the repeats, with the least and the greatest of them. The
        arguments are those of `lissom.time_evaluator`.
        """
        options, tally = timing_options(number, repeat, min_repeat_ms), Tally(self._sites, runs=1)

        def time_first(launch: _core.Launch) -> None:
            if launch.site not in tally.totals:
                timing = BenchmarkResult(*launch.time(options, None))
                site = self._sites[launch.site]
                size = self._tensor_bytes(site, launch) if site.bytes is None else 0
                tally.totals[launch.site] = dataclasses.replace(
                    work_of_call(site, launch.sizes, size),
                    calls=1,
                    seconds=timing.mean,
                    least=timing.min,
                    most=timing.max,
                )

        self._observe(time_first)
        note = "Each kernel was timed alone, with warm caches, and counts once."
        return self._report(tally, per_run=False, notes=[note])

    def debug_get_output(self, name: str) -> Array:
        """A value of the last run, by its name in the model. In a loop, it is the last one.

        A kernel's name gives that kernel's last result, in the layout that the compiler chose.

        Raises:
            InputError: The run never holds such a value in memory. The message says why.
        """
        if not isinstance(name, str):
            raise InputError(f"a value's name is a string, not {name!r:.60}")
        if name not in (values := self._values(name)):
            raise intermediates.missing_value_error(name, self._sites)
        return values[name]

    def debug_dump(self, path: PathLike) -> list[str]:
        """Writes all values of the last run that have names to a `.npz` file, and lists them."""
        values = self._values(None)
        write_archive(path, values)
        return list(values)

    def _tensor_bytes(self, site: SiteDetails, launch: _core.Launch) -> int:
        """The bytes of the inputs and the result, as a recorded run counts them."""
        kernel = self._exe.lib[site.kernel]
        tensors = [*map(launch.input, range(kernel.inputs))]
        tensors += [launch.output(0)] if kernel.outputs else []
        return sum(len(elements) for _, _, elements in tensors)

    def _values(self, name: str | None) -> dict[str, Array]:
        function, inputs = self._last_run()
        captured: dict[str, Array] = {}
        result = self._observe(intermediates.capture_hook(self._sites, captured, name))
        declared = signature(self._exe, function.name)

        def arrays(pairs: Iterable[tuple[Parameter, object]]) -> dict[str, Array]:
            return {param.name: x.numpy().copy() for param, x in pairs if isinstance(x, Tensor)}

        given = arrays(zip(declared.params, inputs, strict=True))
        return given | captured | arrays(paired_results(declared, result))

    def _last_run(self) -> tuple[VMFunction, Positional]:
        if (last := self._last) is not None:
            return last
        main = self._function("main")
        if main._params and not main._stored:
            raise Error("there are no inputs yet: call run, profile or set_input first")
        return main, main._entry.snapshot((), main._stored.copy())

    def _observe(self, hook: Hook) -> Any:
        function, inputs = self._last_run()
        return function._entry.observe(inputs, {}, hook)

    def _run_and_count(self, function: VMFunction, args: Positional, kwargs: Named) -> Any:
        inputs = function._entry.snapshot(args, kwargs)
        self._last = function, inputs
        tally, result = Tally.record(self._sites, function._entry, inputs)
        with self._lock():
            self._tally.add(tally.finish())
        return result

    def _report(self, tally: Tally, *, per_run: bool, notes: Sequence[str] = ()) -> Report:
        target = self._exe.target
        return make_report(tally, target, self.threads, self._devices, per_run=per_run, notes=notes)
