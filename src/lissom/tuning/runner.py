"""One device at a time, with a lineup and the samples loaded on it."""

from __future__ import annotations

import contextlib
import dataclasses
import itertools
import math
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from lissom.errors import Error, TimeLimitError
from lissom.profiling.call_site_times import Heat
from lissom.profiling.kernel_benchmark import BUILD_SECONDS, KernelUse, Status, time_limit
from lissom.rpc.errors import RemoteError, SessionCrashError
from lissom.rpc.machine import RemoteVirtualMachine
from lissom.rpc.session import Session
from lissom.runtime.device import CPU, Device
from lissom.runtime.function import Positional
from lissom.tuning.devices import Devices
from lissom.tuning.variants import VariantExecutable

T = TypeVar("T")

_ATTEMPTS = 4
_PAUSE_SECONDS = 2
_GRACE_SECONDS = 3
"""On top of a time limit, for the network and a busy machine."""


@dataclass(frozen=True)
class Outcome:
    status: Status
    ratio: float | None = None
    detail: str = ""


class VariantRunner:
    """It connects when it has to, so after `close` or a loss, the next call may use another device.

    Not safe for threads, but for `close`.
    """

    def __init__(self, devices: Devices, threads: int | None, device: Device = CPU) -> None:
        self._devices, self.threads, self.device = devices, threads, device
        self._stack = contextlib.ExitStack()
        self._session: Session | None = None
        self._loaded: tuple[VariantExecutable, RemoteVirtualMachine] | None = None
        self._stands: dict[tuple[int, int], tuple[int, float]] = {}
        self.opened_at = 0.0

    def connect(self) -> Session:
        if self._session is None:
            self._session = self._stack.enter_context(self._devices.config.session())
            self.opened_at = time.monotonic()
        return self._session

    def processor(self) -> str:
        session = self.connect()
        return str(
            session.info["processor"]
            if self.device == CPU
            else session.describe(self.device)["name"]
        )

    def close(self) -> None:
        self._session, self._loaded, self._stands = None, None, {}
        self._stack.close()

    def persist(self, work: Callable[[], T], but: type[Error] | tuple[()] = ()) -> T:
        """Starts `work` again if the device is lost, `but` not after such an error."""
        for attempt in itertools.count(1):
            try:
                return work()
            except RemoteError as error:
                self.close()
                if isinstance(error, but) or attempt == _ATTEMPTS:
                    raise
                time.sleep(_PAUSE_SECONDS * (attempt - 1))
        raise AssertionError

    def machine(self, lineup: VariantExecutable) -> RemoteVirtualMachine:
        if self._loaded is None or self._loaded[0] is not lineup:
            self.forget_stands()
            self._loaded = None
            self._loaded = (
                lineup,
                self.connect().load(lineup.executable, self.device, threads=self.threads),
            )
            self.threads = self._loaded[1].threads
        return self._loaded[1]

    def run(
        self, lineup: VariantExecutable, plan: int, inputs: Positional, usual: float = math.inf
    ) -> Any:
        """It may take far longer than the `usual` seconds, but not for ever."""
        vm = self.machine(lineup)
        with self._limited(self._grace(len(lineup.executable.primitive_ops)) + time_limit(usual)):
            return vm.invoke(lineup.functions[plan], *inputs)

    def heat(
        self, lineup: VariantExecutable, inputs: Positional, rounds: int, seconds: float
    ) -> Heat:
        vm = self.machine(lineup)
        times, calls, sizes = vm._ask("heat", lineup.functions, inputs, rounds, seconds)
        return Heat(times.numpy(), calls.numpy(), sizes)

    def timer(
        self, lineup: VariantExecutable, inputs: Positional, ms: float
    ) -> Callable[[int], float]:
        """Gives the seconds of a warm run of a plan, over at least `ms`."""
        vm, held = self.machine(lineup), self.connect().to_device(inputs)
        return lambda plan: (
            vm.benchmark(
                None, *held, func_name=lineup.functions[plan], repeat=1, number=1, min_repeat_ms=ms
            ).median
        )

    def stand(
        self, lineup: VariantExecutable, inputs: Positional, use: KernelUse, default: bytes
    ) -> tuple[int, float]:
        """A handle, and the seconds of the default."""
        vm, key = self.machine(lineup), (id(inputs), use.site)
        if key not in self._stands:
            arguments = lineup.functions[0], inputs, dataclasses.asdict(use), _array(default)
            self._stands[key] = vm._ask("stand", *arguments)
        return self._stands[key]

    def forget_stands(self, but: Sequence[int] = ()) -> None:
        """Each holds much memory. Those of the sites in `but` stay."""
        for key in [key for key in self._stands if key[1] not in but]:
            self.connect()._connection.tell("release", self._stands.pop(key)[0])

    def duel(self, stand: tuple[int, float], image: bytes, to_beat: float, most: float) -> Outcome:
        """It takes at `most` that many seconds. Raises RemoteError if the device is lost."""
        handle, default_seconds = stand
        try:
            with self._limited(
                min(self._grace(1) + 6 * time_limit(default_seconds), most)
            ) as session:
                status, ratio, detail = session._ask("duel", _array(image), to_beat, handle=handle)
        except SessionCrashError as error:
            self.close()
            return Outcome(Status.CRASH, detail=str(error).rpartition(": ")[2])
        except TimeLimitError as error:
            return Outcome(Status.TIMEOUT, detail=str(error))
        return Outcome(Status(status), ratio, detail)

    def _grace(self, kernels: int) -> float:
        return _GRACE_SECONDS + (self.device != CPU) * kernels * BUILD_SECONDS

    @contextlib.contextmanager
    def _limited(self, seconds: float) -> Iterator[Session]:
        """Ends the session if need be, since nothing else stops a kernel that hangs."""
        session, is_late = self.connect(), False

        def give_up() -> None:
            nonlocal is_late
            is_late = True
            session.close()

        watchdog = threading.Timer(min(seconds, threading.TIMEOUT_MAX), give_up)
        watchdog.daemon = True
        watchdog.start()
        try:
            yield session
        except Error:
            if is_late:
                raise TimeLimitError(f"it did not end within {seconds:.1f} s") from None
            raise
        finally:
            watchdog.cancel()
            watchdog.join()
            if is_late:
                self.close()


def _array(image: bytes) -> Any:
    return np.frombuffer(image, np.uint8)
