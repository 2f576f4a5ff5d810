"""The tuner's session with a device, which keeps the variants and their benchmarks loaded."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from lissom.device_session import DeviceSession
from lissom.errors import TimeLimitError
from lissom.profiling.call_site_times import CallSiteTimes
from lissom.profiling.kernel_benchmark import BUILD_SECONDS, KernelUse, Status, time_limit
from lissom.rpc import Config, RemoteVirtualMachine, SessionCrashError
from lissom.runtime.device import Device
from lissom.runtime.function import Positional
from lissom.tuning.variants import VariantExecutable

_GRACE_SECONDS = 3
"""Added to each time limit, for the network and a busy machine."""


class TrialOutcome(NamedTuple):
    status: Status
    ratio: float | None = None
    detail: str = ""


class RemoteBenchmark(NamedTuple):
    """A `KernelBenchmark` in the session's process."""

    handle: int
    default_seconds: float


class TuningSession(DeviceSession):
    """Without `threads`, it takes the first VM's number, and uses that for all later ones."""

    device: Device

    def __init__(
        self, config: Config | None, device: Device, threads: int | None, *, is_local: bool = False
    ) -> None:
        super().__init__(config, device, is_local=is_local)
        self.threads = threads
        self._loaded: tuple[VariantExecutable, RemoteVirtualMachine] | None = None
        self._benchmarks: dict[tuple[int, int], RemoteBenchmark] = {}

    def close(self) -> None:
        self._loaded, self._benchmarks = None, {}
        super().close()

    def processor(self) -> str:
        """The device's name, under which the tuning file keeps its records."""
        if self.device.is_host:
            return str(self.host_info()["processor"])
        return str(self.describe(self.device)["name"])

    def machine(self, compiled: VariantExecutable) -> RemoteVirtualMachine:
        if self._loaded is None or self._loaded[0] is not compiled:
            self.release_benchmarks()
            self._loaded = None  # frees the old VM before the new one is made
            vm = self.connect().load(compiled.executable, self.device, threads=self.threads)
            self._loaded, self.threads = (compiled, vm), vm.threads
        return self._loaded[1]

    def run(
        self, compiled: VariantExecutable, index: int, inputs: Positional, usual: float = math.inf
    ) -> object:
        """Runs one variant, with a generous time limit that follows from its `usual` seconds."""
        vm, kernels = self.machine(compiled), len(compiled.executable.primitive_ops)
        with self.time_limit(self._grace(kernels) + time_limit(usual)):
            return vm.invoke(compiled.functions[index], *inputs)

    def time_call_sites(
        self, compiled: VariantExecutable, inputs: Positional, rounds: int, seconds: float
    ) -> CallSiteTimes:
        vm = self.machine(compiled)
        times, calls, sizes = vm._ask("heat", compiled.functions, inputs, rounds, seconds)
        return CallSiteTimes(times.numpy(), calls.numpy(), sizes)

    def timers(
        self, compiled: VariantExecutable, inputs: Positional, min_ms: float
    ) -> list[Callable[[], float]]:
        """For each variant, a function that gives the seconds of a warm run."""
        vm, held = self.machine(compiled), self.connect().to_device(inputs)
        benchmark = partial(vm.benchmark, None, *held, repeat=1, number=1, min_repeat_ms=min_ms)
        return [partial(lambda x: benchmark(func_name=x).median, x) for x in compiled.functions]

    def benchmark(
        self, compiled: VariantExecutable, inputs: Positional, use: KernelUse, default: bytes
    ) -> RemoteBenchmark:
        vm, key = self.machine(compiled), (id(inputs), use.site)
        if key not in self._benchmarks:
            image = np.frombuffer(default, np.uint8)
            reply = vm._ask("stand", compiled.functions[0], inputs, dataclasses.asdict(use), image)
            self._benchmarks[key] = RemoteBenchmark(*reply)
        return self._benchmarks[key]

    def release_benchmarks(self, keep_sites: Sequence[int] = ()) -> None:
        """Each benchmark holds up to a model's worth of memory."""
        for key in [key for key in self._benchmarks if key[1] not in keep_sites]:
            self.connect()._connection.tell("release", self._benchmarks.pop(key).handle)

    def compare(
        self, benchmark: RemoteBenchmark, image: bytes, to_beat: float, max_seconds: float
    ) -> TrialOutcome:
        """Tries a candidate against the default. Raises RemoteError if the device is lost."""
        limit = self._grace(1) + 6 * time_limit(benchmark.default_seconds)
        try:
            with self.time_limit(min(limit, max_seconds)) as session:
                status, ratio, detail = session._ask(
                    "duel", np.frombuffer(image, np.uint8), to_beat, handle=benchmark.handle
                )
        except SessionCrashError as error:
            self.close()
            return TrialOutcome(Status.CRASH, detail=str(error).rpartition(": ")[2])
        except TimeLimitError as error:
            return TrialOutcome(Status.TIMEOUT, detail=str(error))
        return TrialOutcome(Status(status), ratio, detail)

    def _grace(self, kernels: int) -> float:
        return _GRACE_SECONDS + (0 if self.device.is_host else kernels * BUILD_SECONDS)
