"""One way to use a device, whether it is in this machine, behind a server or leased from a pool.

It stands beside `lissom.rpc` and imports that only for a remote device, so that local commands
start without it.
"""

from __future__ import annotations

import contextlib
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Self, TypeAlias, TypeVar

from lissom.errors import Error, TimeLimitError
from lissom.runtime.cpus import describe_host
from lissom.runtime.device import Device, default_device
from lissom.runtime.discovery import find_device, list_devices
from lissom.runtime.executable import Executable
from lissom.runtime.vm import VirtualMachine

if TYPE_CHECKING:
    from lissom.profiling.profiler import VirtualMachineProfiler
    from lissom.rpc import Config, RemoteProfiler, RemoteVirtualMachine, Session

T = TypeVar("T")
Remote: TypeAlias = "Config | str | Mapping[str, Any] | None"
AnyVirtualMachine: TypeAlias = "VirtualMachine | RemoteVirtualMachine"
AnyProfiler: TypeAlias = "VirtualMachineProfiler | RemoteProfiler"

RETRY_PAUSES = (0, 1, 2, 3)
"""The seconds to wait before each new attempt, after a device was lost."""


class DeviceSession:
    """Connects on first use. After `close` or a loss it connects again, maybe to another device.

    Only `close` may be called from another thread.

    Args:
        config: Where the device is. None runs executables in this process.
        device: Which of that machine's devices to use. By default, an executable's target decides.
        is_local: Whether `config` leads to a server on this machine.
    """

    def __init__(
        self, config: Config | None, device: Device | None = None, *, is_local: bool = False
    ) -> None:
        self.config, self.device = config, device
        self.is_local = is_local or config is None
        self.pool_key = config.key if config else None
        self.connected_at = 0.0
        self._session: Session | None = None
        self._stack = contextlib.ExitStack()

    def connect(self) -> Session:
        """The open session with a remote device. In a pool, it may wait for a lease."""
        assert self.config is not None
        if self._session is None:
            self._session = self._stack.enter_context(self.config.session())
            self.connected_at = time.monotonic()
        return self._session

    def close(self) -> None:
        self._session = None
        self._stack.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def retry(self, work: Callable[[], T], unless: tuple[type[Error], ...] = ()) -> T:
        """Runs `work`, again in a new session if the device is lost, `unless` by such an error."""
        from lissom.rpc import RemoteError

        pauses = iter(RETRY_PAUSES)
        while True:
            try:
                return work()
            except RemoteError as error:
                self.close()
                if isinstance(error, unless) or (pause := next(pauses, None)) is None:
                    raise
                time.sleep(pause)

    @contextlib.contextmanager
    def time_limit(self, seconds: float) -> Iterator[Session]:
        """Ends the remote session after `seconds`, since nothing else stops a kernel that hangs."""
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

    def pool_size(self) -> int:
        """How many devices of an open pool have the key. Outside a pool, 1."""
        if self.config is None or self.config.pool is None or isinstance(self.config.pool, str):
            return 1
        return sum(x["key"] == self.pool_key for x in self.config.pool.summary()["devices"])

    def host_info(self) -> Mapping[str, Any]:
        """What `describe_host` gives on the device's machine."""
        return self.connect().info if self.config else describe_host()

    def listing(self) -> Mapping[str, Any]:
        """What `list_devices` gives on the device's machine. This loads its drivers."""
        return self.connect()._listing if self.config else list_devices()

    def describe(self, device: Device) -> Mapping[str, Any]:
        return find_device(self.listing(), device)

    def cpu_target(self) -> str:
        """What to compile for the CPU of the device's machine."""
        if self.is_local:
            return "host"
        session = self.connect()
        if not session.target:
            raise Error(f"there is no target for the processor at {session.address}")
        return str(session.target + session.info["offers"])

    def complete_targets(self, given: Sequence[str]) -> list[str]:
        """Fills in what `given` leaves open: an accelerator's features, and the CPU beside it.

        What the compiler would choose on this machine anyway is left open.
        """
        chosen = self.device if self.device and not self.device.is_host else None
        targets = list(given or ([chosen.kind] if chosen else []))
        for position, name in enumerate(targets):
            device = chosen or default_device(name)
            if name == device.kind and not device.is_host and (chosen or not self.is_local):
                own = self.describe(device)["target"]
                targets[position] = name if self.is_local and not device.index else own
        if not self.is_local and not any(default_device(name).is_host for name in targets):
            targets.append(self.cpu_target())
        return targets

    def load(self, exe: Executable, threads: int | None) -> AnyVirtualMachine:
        load = self.connect().load if self.config else VirtualMachine
        return load(exe, self.device, threads=threads)

    def load_profiler(self, exe: Executable, threads: int | None) -> AnyProfiler:
        if self.config:
            return self.connect().load_profiler(exe, self.device, threads=threads)
        from lissom.profiling.profiler import VirtualMachineProfiler

        return VirtualMachineProfiler(exe, self.device, threads=threads)
