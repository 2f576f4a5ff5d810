"""The virtual machine that also measures and shows what it runs."""

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from lissom import _core
from lissom.errors import Error, InputError
from lissom.forks import Lock
from lissom.profiling import intermediates
from lissom.profiling.collectors import MetricCollector
from lissom.profiling.intermediates import Array
from lissom.profiling.metrics import Hook, checked_collectors, collect
from lissom.profiling.report import Report
from lissom.profiling.rows import make_report
from lissom.profiling.sites import SiteDetails, read_sites
from lissom.profiling.tally import Tally, work
from lissom.runtime.archives import write_archive
from lissom.runtime.device import Device
from lissom.runtime.executable import Executable
from lissom.runtime.function import Named, Positional, VMFunction
from lissom.runtime.paths import PathLike
from lissom.runtime.signature import signature
from lissom.runtime.tensor import Tensor
from lissom.runtime.timing import BenchmarkResult, timing_options
from lissom.runtime.vm import VirtualMachine

_PROFILE_SECONDS = 0.5
_WARM_UP_SECONDS = 0.05
_MAX_RUNS = 100


class _WatchedFunction(VMFunction):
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
            name: _WatchedFunction(function, self._run_and_count)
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
        """The mean of up to 100 warm runs, in about half a second. It leaves `get_stat` alone.

        Each collector then gets one more run, so that reading it disturbs no time.
        """
        function, chosen = self._function(func_name), checked_collectors(collectors)
        inputs = function._entry.snapshot(*function._inputs(args, kwargs))
        self._last = function, inputs
        for seconds in (_WARM_UP_SECONDS, _PROFILE_SECONDS):
            runs: list[Tally] = []
            while len(runs) < _MAX_RUNS and sum(run.seconds for run in runs) < seconds:
                runs.append(self._record(function, inputs)[1])
        tally = Tally(self._sites)
        for run in runs:
            tally.add(run.settle())
        metrics, notes = collect(chosen, self._observe)
        for site in metrics.keys() & tally.totals.keys():
            tally.totals[site].metrics = metrics[site]
        return self._report(tally, per_run=True, notes=notes)

    def run_individual(self, number: int = 10, repeat: int = 1, min_repeat_ms: float = 0) -> Report:
        """Times each kernel alone, on the tensors that it first gets in the last run.

        A row is one call: the mean of the repeats, with the least and the greatest of them.
        """
        options, tally = timing_options(number, repeat, min_repeat_ms), Tally(self._sites, runs=1)

        def time_first(launch: _core.Launch) -> None:
            if launch.site not in tally.totals:
                timing = BenchmarkResult(*launch.time(options, None))
                site = self._sites[launch.site]
                size = self._tensor_bytes(site, launch) if site.bytes is None else 0
                tally.totals[launch.site] = dataclasses.replace(
                    work(site, launch.sizes, size),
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
        """
        if not isinstance(name, str):
            raise InputError(f"a value's name is a string, not {name!r:.60}")
        if name not in (values := self._values(name)):
            raise intermediates.not_caught(name, self._sites)
        return values[name]

    def debug_dump(self, path: PathLike) -> list[str]:
        """Writes all values of the last run that have names to a `.npz` file, and lists them."""
        values = self._values(None)
        write_archive(path, values)
        return list(values)

    def _tensor_bytes(self, site: SiteDetails, launch: _core.Launch) -> int:
        """Of the inputs and the result, as a recorded run counts them."""
        kernel = self._exe.lib[site.kernel]
        tensors = [*map(launch.input, range(kernel.inputs))]
        tensors += [launch.output(0)] if kernel.outputs else []
        return sum(len(elements) for _, _, elements in tensors)

    def _values(self, name: str | None) -> dict[str, Array]:
        function, inputs = self._last_run()
        caught: dict[str, Array] = {}
        result = self._observe(intermediates.catching(self._sites, caught, name))
        declared = signature(self._exe, function.name)
        results = (result,) if len(declared.results) == 1 else result or ()

        def arrays(params: Sequence[Any], values: Sequence[object]) -> dict[str, Array]:
            pairs = zip(params, values, strict=True)
            return {param.name: x.numpy().copy() for param, x in pairs if isinstance(x, Tensor)}

        return arrays(declared.params, inputs) | caught | arrays(declared.results, results)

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

    def _record(self, function: VMFunction, inputs: Positional) -> tuple[Any, Tally]:
        tally = Tally(self._sites)
        return tally.record(functools.partial(function._entry.record, inputs, {})), tally

    def _run_and_count(self, function: VMFunction, args: Positional, kwargs: Named) -> Any:
        inputs = function._entry.snapshot(args, kwargs)
        self._last = function, inputs
        result, tally = self._record(function, inputs)
        with self._lock():
            self._tally.add(tally.settle())
        return result

    def _report(self, tally: Tally, *, per_run: bool, notes: Sequence[str] = ()) -> Report:
        place = self._exe.target, self.threads, self._devices
        return make_report(tally, *place, per_run=per_run, notes=notes)
