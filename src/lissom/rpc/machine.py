"""Virtual machines on another device, with the methods of local ones."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from lissom.errors import Error, InputError
from lissom.profiling.collectors import HardwareCounters, MetricCollector, SystemCounters
from lissom.profiling.report import Report
from lissom.rpc.handles import SessionClient
from lissom.runtime.archives import write_archive
from lissom.runtime.device import Device, parse_device
from lissom.runtime.evaluator import RemoteCallable
from lissom.runtime.executable import Executable
from lissom.runtime.inputs import Array
from lissom.runtime.paths import PathLike
from lissom.runtime.timing import BenchmarkResult


def plain_numbers(options: Mapping[str, object]) -> dict[str, object]:
    """Converts NumPy's scalars, which would otherwise arrive as tensors."""
    return {key: x.item() if isinstance(x, np.generic) else x for key, x in options.items()}


class RemoteVirtualMachine:
    """A VM from `Session.load`, with the methods of `VirtualMachine` and `profile`.

    Inputs are checked, and all times are taken, on the device.
    """

    def __init__(
        self,
        session: SessionClient,
        exe: Executable,
        handle: int,
        threads: int,
        devices: Sequence[str],
        *,
        keep_on_device: bool,
    ) -> None:
        self._session, self._exe, self._handle, self._keep = session, exe, handle, keep_on_device
        self.threads = threads
        self.devices = [session._remote(parse_device(name)) for name in devices]
        weakref.finalize(self, session._connection.tell, "release", handle)

    def run(self, /, *args: object, **kwargs: object) -> Any:
        return self.invoke("main", *args, **kwargs)

    def invoke(self, func_name: str, /, *args: object, **kwargs: object) -> Any:
        return self._method("invoke", func_name, *args, **kwargs)

    def __getitem__(self, func_name: str) -> _RemoteFunction:
        self._exe.get_function_params(func_name)
        return _RemoteFunction(self, func_name)

    def set_input(self, func_name: str, /, *args: object, **kwargs: object) -> None:
        self._method("set_input", func_name, *args, **kwargs)

    def set_one_input(self, func_name: str, /, *args: object, **kwargs: object) -> None:
        if args and isinstance(args[0], np.generic):
            args = (args[0].item(), *args[1:])
        self._method("set_one_input", func_name, *args, **kwargs)

    def get_input_index(self, name: str, func_name: str = "main") -> int:
        params = self._exe.get_function_params(func_name)
        return params.index(name) if name in params else -1

    def invoke_stateful(self, func_name: str, /, *args: object, **kwargs: object) -> None:
        self._method("invoke_stateful", func_name, *args, **kwargs)

    def get_outputs(self) -> list[Any]:
        return list(self._method("get_outputs"))

    def benchmark(
        self,
        device: Device | None = None,
        /,
        *args: object,
        func_name: str = "main",
        repeat: int = 5,
        number: int = 5,
        min_repeat_ms: float | None = None,
        end_to_end: bool = False,
        **kwargs: object,
    ) -> BenchmarkResult:
        """As `VirtualMachine.benchmark`. Even with `end_to_end`, the network is not timed."""
        counts = plain_numbers({"repeat": repeat, "number": number, "min_repeat_ms": min_repeat_ms})
        options = {"func_name": func_name, "end_to_end": bool(end_to_end), **counts}
        return BenchmarkResult(
            *self._ask("benchmark", self._name_of(device), args, kwargs | options)
        )

    def profile(
        self,
        /,
        *args: object,
        func_name: str = "main",
        collectors: Sequence[MetricCollector] | None = None,
        **kwargs: object,
    ) -> Report:
        """As `VirtualMachineProfiler.profile`, but only Lissom's own collectors can be used."""
        if not isinstance(collectors, list | tuple | None):
            raise Error(f"collectors must be a list, not {collectors!r:.60}")
        events = [_hardware_events(collector) for collector in collectors or ()]
        return Report.from_json(self._ask("profile", func_name, events, args, kwargs))

    def cancel(self) -> None:
        self._session._connection.tell("cancel", self._handle)

    def memory_stats(self, device: Device | None = None) -> dict[str, int]:
        return dict(self._ask("memory_stats", self._name_of(device)))

    def trim(self) -> None:
        self._method("trim")

    def __repr__(self) -> str:
        return f"<lissom.rpc.{type(self).__name__} on {self._session.address}>"

    def _history(
        self, func_name: str, inputs: Mapping[str, object], names: Sequence[str]
    ) -> list[tuple[int, str, Array]]:
        """The named values that a run computes, with their call sites. A long list is truncated."""
        found = self._ask("history", func_name, inputs, names)
        return [(site, name, tensor.numpy()) for site, name, tensor in found]

    def _name_of(self, device: Device | None) -> str | None:
        return None if device is None else self._session._name_of(device)

    def _method(self, name: str, /, *args: object, **kwargs: object) -> Any:
        return self._ask("method", name, args, kwargs, keep=self._keep)

    def _ask(self, operation: str, *arguments: object, keep: bool = False) -> Any:
        try:
            return self._session._ask(
                operation, *arguments, handle=self._handle, keep=keep, classes=self._exe._classes
            )
        except KeyboardInterrupt:
            self.cancel()
            raise


def _hardware_events(collector: MetricCollector) -> list[str] | None:
    """None stands for the system's counters."""
    if type(collector) is HardwareCounters:
        return collector._events
    if type(collector) is not SystemCounters:
        raise Error(f"a {type(collector).__name__} cannot run on another machine")
    return None


class _RemoteFunction(RemoteCallable):
    def __init__(self, vm: RemoteVirtualMachine, name: str) -> None:
        self._vm, self.name = vm, name

    def __call__(self, /, *args: object, **kwargs: object) -> Any:
        return self._vm.invoke(self.name, *args, **kwargs)

    def _evaluator(
        self, device: Device | None, settings: Mapping[str, object]
    ) -> Callable[..., BenchmarkResult]:
        clock = self._vm._name_of(device)
        ask = partial(self._vm._ask, "time", self.name, clock, plain_numbers(settings))
        return lambda *args, **kwargs: BenchmarkResult(*ask(args, kwargs))


class RemoteProfiler(RemoteVirtualMachine):
    """A VM from `Session.load_profiler`, with the methods of `VirtualMachineProfiler`."""

    def reset(self) -> None:
        self._method("reset")

    def get_report(self) -> Report:
        return Report.from_json(self._method("get_report"))

    def get_stat(self, sort_by_time: bool = True) -> str:
        return self.get_report().table(sort=sort_by_time)

    def run_individual(self, number: int = 10, repeat: int = 1, min_repeat_ms: float = 0) -> Report:
        counts = plain_numbers({"number": number, "repeat": repeat, "min_repeat_ms": min_repeat_ms})
        return Report.from_json(self._method("run_individual", **counts))

    def debug_get_output(self, name: str) -> Array:
        if not isinstance(name, str):
            raise InputError(f"a value's name is a string, not {name!r:.60}")
        return np.asarray(self._method("debug_get_output", name))

    def debug_dump(self, path: PathLike) -> list[str]:
        """As `VirtualMachineProfiler.debug_dump`. The file is written on the client."""
        values = self._values(None)
        write_archive(path, values)
        return list(values)

    def _values(self, name: str | None) -> dict[str, Array]:
        found = self._ask("method", "_values", (name,), {})
        return {key: np.asarray(value) for key, value in found.items()}
