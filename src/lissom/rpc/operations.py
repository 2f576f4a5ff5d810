"""The operations that a session's process runs for its client."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np

from lissom.errors import CancelledError, Error, InputError
from lissom.measure.engines import Inputs, lissom_in_sequence
from lissom.measure.timing import measure_engine
from lissom.profiling.call_site_times import time_call_sites
from lissom.profiling.collectors import HardwareCounters, SystemCounters
from lissom.profiling.intermediates import visit_hook
from lissom.profiling.kernel_benchmark import KernelBenchmark, KernelUse
from lissom.profiling.profiler import VirtualMachineProfiler
from lissom.profiling.report import Report
from lissom.profiling.sites import read_sites
from lissom.rpc import values
from lissom.rpc.errors import RemoteError
from lissom.rpc.messages import Message
from lissom.rpc.store import Store, StoredExecutable, Upload
from lissom.runtime.device import CPU, Device, parse_device
from lissom.runtime.discovery import list_devices
from lissom.runtime.evaluator import time_evaluator
from lissom.runtime.function import Named, Positional
from lissom.runtime.inputs import Array
from lissom.runtime.tensor import Tensor
from lissom.runtime.transfer import to_device
from lissom.runtime.vm import VirtualMachine

_RUNS = ("invoke", "invoke_stateful", "run_individual", "debug_get_output", "_values")
_METHODS = (
    *_RUNS,
    *("set_input", "set_one_input", "get_outputs", "trim", "reset", "get_report"),
)
"""The VM methods that a client may call directly. None of them takes a path."""

_OPTIONS = {"device", "memory_cfg", "threads", "timeout", "memory_limit", "seed"}
_MAX_HISTORY_BYTES = 256 << 20
_BYTES_PER_RECORD = 1024

_Timing = tuple[tuple[float, ...], int]


@dataclass
class _Machine:
    stored: StoredExecutable
    options: Mapping[str, Any]
    vm: VirtualMachine
    cancellations: int = 0

    @cached_property
    def profiler(self) -> VirtualMachineProfiler:
        if isinstance(self.vm, VirtualMachineProfiler):
            return self.vm
        return VirtualMachineProfiler(self.stored.executable, **self.options)

    def cancel(self) -> None:
        self.cancellations += 1
        self.vm.cancel()
        if "profiler" in vars(self):
            self.profiler.cancel()


class Operations:
    """The client refers to objects that stay in this process by numbered handles."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._objects: dict[int, Any] = {}
        self._handles = itertools.count(1)
        # The keys belong to the protocol: clients and servers of other releases use them too.
        self._table: dict[str, Callable[..., object]] = {
            "echo": lambda value: value,
            "devices": list_devices,
            "find": self._find,
            "begin_upload": lambda digest, size: self._hold(store.begin(digest, size)),
            "write": _write,
            "finish_upload": lambda upload: self._hold(upload.finish()),
            "machine": self._machine,
            "method": _method,
            "memory_stats": lambda machine, name: machine.vm.memory_stats(_device(name)),
            "benchmark": _benchmark,
            "time": _time,
            "profile": _profile,
            "history": _history,
            "turn": _measure_engine,
            "heat": _time_call_sites,
            "stand": self._open_kernel_benchmark,
            "duel": KernelBenchmark.compare,
        }

    def prepare(self, request: Message) -> Callable[[], Message] | None:
        """Gives the work for a request, which any thread may run. None if it needs no reply.

        Requests are prepared in order, so a later release cannot free an object that one uses.
        """
        header = request.header
        subject = [] if header["handle"] is None else [self._object(header["handle"])]
        match header["operation"]:
            case "release":
                del self._objects[header["handle"]]
                return None
            case "cancel":
                subject[0].cancel()
                return None
            case name if name not in self._table:
                raise RemoteError(f"the server has no operation {name!r:.60}")
        operation = self._table[name]
        arguments = values.decode(header["value"], request.buffers, self._object)
        handle_of = partial(self._keep, header["keep"]) if header["keep"] else lambda _value: None
        cancellations = _cancellations(subject)

        def work() -> Message:
            # The client counts a call as running from when it is sent.
            if _is_run(name, arguments) and _cancellations(subject) != cancellations:
                if arguments[:1] == ("invoke_stateful",):
                    subject[0].vm._outputs = None
                raise CancelledError("the call was cancelled")
            nodes, buffers = values.encode(operation(*subject, *arguments), handle_of)
            return Message({"value": nodes}, buffers)

        return work

    def _hold(self, item: object) -> int:
        handle = next(self._handles)
        self._objects[handle] = item
        return handle

    def _object(self, handle: int) -> Any:
        if handle not in self._objects:
            raise RemoteError(f"the session has no object {handle!r:.60}")
        return self._objects[handle]

    def _keep(self, where: str | bool, value: object) -> values.Node | None:
        """Holds a tensor on the device that `where` names, or with True, wherever it is."""
        if isinstance(value, values.Unusable):
            raise InputError(f"a value to keep on the device {value.problem}")
        # Python handles strings, so no device holds them.
        if not isinstance(value, Tensor | np.ndarray) or value.dtype.kind in "OU":
            return None
        kept = to_device(value, parse_device(where)) if isinstance(where, str) else value
        device = kept.device if isinstance(kept, Tensor) else CPU.kind
        return ["handle", self._hold(kept), kept.dtype.name, kept.shape, str(device)]

    def _find(self, digest: str) -> int | None:
        stored = self._store.find(digest)
        return None if stored is None else self._hold(stored)

    def _machine(
        self, stored: StoredExecutable, is_profiler: bool, options: dict[str, Any]
    ) -> object:
        cls = VirtualMachineProfiler if is_profiler else VirtualMachine
        if unknown := options.keys() - _OPTIONS:
            raise Error(f"a VirtualMachine has no option {min(unknown)!r}")
        if options.get("device") is not None:
            options["device"] = [*map(parse_device, options["device"])]
        if isinstance(kinds := options.get("memory_cfg"), dict):
            options["memory_cfg"] = {parse_device(name): kind for name, kind in kinds.items()}
        vm = cls(stored.executable, **options)
        return self._hold(_Machine(stored, options, vm)), vm.threads, [*map(str, vm.devices)]

    def _open_kernel_benchmark(
        self, machine: _Machine, function: str, inputs: Positional, use: Named, default: Array
    ) -> tuple[int, float]:
        benchmark = KernelBenchmark(machine.vm, function, inputs, KernelUse(**use), default)  # type: ignore[arg-type]
        return self._hold(benchmark), benchmark.seconds


def _cancellations(subject: list[Any]) -> list[int]:
    return [each.cancellations for each in subject if isinstance(each, _Machine)]


def _is_run(operation: str, arguments: Sequence[object]) -> bool:
    return operation != "method" or arguments[0] in _RUNS


def _write(upload: Upload, part: Array) -> None:
    upload.write(part.data)


def _method(machine: _Machine, name: str, args: Positional, kwargs: Named) -> object:
    if name not in _METHODS:
        raise RemoteError(f"a remote VM has no method {name!r:.60}")
    result = getattr(machine.vm, name)(*args, **kwargs)
    return result.json() if isinstance(result, Report) else result


def _device(name: str | None) -> Device | None:
    return None if name is None else parse_device(name)


def _benchmark(
    machine: _Machine, clock: str | None, args: Positional, kwargs: dict[str, Any]
) -> _Timing:
    result = machine.vm.benchmark(_device(clock), *args, **kwargs)
    return result.results, result.number


def _time(
    machine: _Machine,
    function: str,
    clock: str | None,
    settings: dict[str, Any],
    args: Positional,
    kwargs: Named,
) -> _Timing:
    result = time_evaluator(machine.vm[function], _device(clock), **settings)(*args, **kwargs)
    return result.results, result.number


def _profile(
    machine: _Machine,
    function: str,
    events: list[list[str] | None],
    args: Positional,
    kwargs: Named,
) -> str:
    collectors = [SystemCounters() if each is None else HardwareCounters(each) for each in events]
    if not args and not kwargs:
        args = (machine.vm[function]._stored.copy(),)
    report = machine.profiler.profile(*args, func_name=function, collectors=collectors, **kwargs)
    return report.json()


def _measure_engine(
    machine: _Machine, function: str, calls: list[Inputs], seconds: float | None
) -> object:
    return measure_engine(lissom_in_sequence(machine.vm, function, calls), calls, seconds)


def _time_call_sites(
    machine: _Machine, functions: list[str], inputs: Positional, rounds: int, seconds: float
) -> tuple[object, ...]:
    exe = machine.stored.executable
    return tuple(time_call_sites(machine.vm, exe, functions, inputs, rounds, seconds))


def _history(
    machine: _Machine, function: str, inputs: Named, names: list[str]
) -> list[tuple[int, str, Array]]:
    history: list[tuple[int, str, Array]] = []
    room = _MAX_HISTORY_BYTES

    def keep(site: int, name: str, array: Array) -> bool:
        nonlocal room
        history.append((site, name, array))
        room -= array.nbytes + _BYTES_PER_RECORD
        return room > 0

    hook = visit_hook(read_sites(machine.stored.executable._module), set(names), keep)
    machine.vm[function]._entry.observe((inputs,), {}, hook)
    return history
