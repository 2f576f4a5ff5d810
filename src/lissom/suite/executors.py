"""Where a suite's runs take their turns: here, on a server, or across a pool."""

from __future__ import annotations

import contextlib
import dataclasses
import platform
import re
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from lissom.errors import Error
from lissom.processes.worker import call_in_child
from lissom.rpc import Config, Pool, RemoteError, Session, SessionCrashError, SessionTimeError
from lissom.rpc.config import as_config
from lissom.runtime.cpus import LEVELS, describe_host
from lissom.runtime.device import Device as Processor
from lissom.runtime.discovery import find_device, list_devices
from lissom.suite.compiling import unsupported
from lissom.suite.definitions import E2EModelRunConfig, HostEnvironment
from lissom.suite.local_turn import TurnRequest, read_calls, untimed_facts
from lissom.suite.results import Hardware
from lissom.suite.selection import filter_and_group_run_configs, host_text

Remote: TypeAlias = Config | Pool | str | Mapping[str, Any] | None

_ATTEMPTS = 3
_FAMILIES = {"x86_64": "x86|x64|amd64", "aarch64": "arm|aarch64", "riscv64": "riscv|rv64"}
"""How other tools' names for such CPUs begin."""


class UnreachableError(RemoteError):
    """No session could be had, which says nothing about a run."""


@dataclass(frozen=True)
class Device:
    hardware: Hardware
    count: int = 1
    """How many can take turns at once."""
    offers: str = ""
    """The optional features that may follow its target's name."""


class Place(ABC):
    is_local = False

    @abstractmethod
    def device(self, name: str) -> Device | None:
        """The one that serves that device name."""

    @abstractmethod
    def _listing(self, name: str) -> Mapping[str, Any]:
        """What `list_devices` gives there."""

    def gpu(self, config: E2EModelRunConfig) -> Mapping[str, Any] | None:
        """The entry of the OpenCL device that a run asks for. Raises an Error if it is absent."""
        if (wanted := processor_of(config)).kind == "cpu":
            return None
        return find_device(self._listing(config.target_device_spec.name), wanted)

    @abstractmethod
    def measure(
        self, config: E2EModelRunConfig, order: TurnRequest, timeout: float
    ) -> dict[str, Any]: ...

    def lanes(
        self, configs: Sequence[E2EModelRunConfig]
    ) -> list[tuple[int, Sequence[E2EModelRunConfig]]]:
        """Groups that can go on side by side, and how many turns each can take at once."""
        device = self.device(configs[0].target_device_spec.name) if configs else None
        return [(device.count, configs)] if device else []

    def obstacle(self, config: E2EModelRunConfig, is_named: bool) -> str | None:
        """Why the run is skipped here. `is_named` says that the user chose its device by name."""
        spec, execution = config.target_device_spec, config.module_execution_config
        if (device := self.device(spec.name)) is None:
            return f"the pool has no device with the key {spec.name!r}"
        host, hardware = spec.host_environment, device.hardware
        ends = [HostEnvironment(platform.system(), platform.machine())]
        ends += [] if self.is_local else [HostEnvironment("linux", hardware.architecture)]
        if not any(
            host.platform in ("any", x.platform) and host.architecture in ("any", x.architecture)
            for x in ends
        ):
            return f"it needs {host_text(host)}"
        if (is_suited := _has_cpu(hardware, spec.architecture)) is None and not is_named:
            return f"only --device-name can say that this is a {spec.architecture}"
        if is_suited is False:
            return f"it needs a CPU with {spec.architecture}"
        kind = execution.device_kind
        if kind not in ("cpu", "opencl"):
            return f"it needs a {kind} device"
        if config.tool != "lissom":
            return None if kind == "cpu" else "peers run only on the CPU"
        targets = config.module_generation_config.compile_config.targets
        if reason := unsupported(targets):
            return reason
        cpus = [x.architecture for x in targets if x.backend == "cpu"]
        if (kind == "opencl") != (len(cpus) < len(targets)):
            return f"its compile config is not for its device_kind, {kind}"
        if cpus and not any(_has_cpu(hardware, name) for name in cpus):
            return f"it needs a CPU with {' or '.join(cpus)}"
        try:
            self.gpu(config)
        except UnreachableError:
            raise
        except Error as error:
            return str(error)
        return None


def processor_of(config: E2EModelRunConfig) -> Processor:
    execution = config.module_execution_config
    return Processor(execution.device_kind, execution.device_index)


def _has_cpu(hardware: Hardware, architecture: str) -> bool | None:
    """None if the text does not tell."""
    wanted, own = (LEVELS.get(f"{x}".partition("+")[0]) for x in (architecture, hardware.target))
    if wanted:
        return bool(own and set(wanted.features) <= set(own.features))
    for family, pattern in _FAMILIES.items():
        if re.match(pattern, architecture):
            return family == hardware.architecture
    return True if architecture == "host" else None


class _Here(Place):
    is_local = True

    def __init__(self) -> None:
        self._device = Device(hardware_of(describe_host()))

    def device(self, name: str) -> Device:
        return self._device

    def _listing(self, name: str) -> Mapping[str, Any]:
        return list_devices()

    def measure(
        self, config: E2EModelRunConfig, order: TurnRequest, timeout: float
    ) -> dict[str, Any]:
        start, environment = time.monotonic(), config.module_execution_config.environment
        found: dict[str, Any] = call_in_child(
            "lissom.suite.local_turn.measure", order, environment=environment, timeout=timeout
        )
        return found | {"first_result_seconds": found["first_result_at"] - start}


class _Elsewhere(Place):
    """Each turn is a session of its own. With a bare pool, a device's name is its key."""

    def __init__(self, remote: Config | Pool) -> None:
        self._remote = remote
        self._devices: dict[str, Device | None] = {}
        self._listings: dict[str, Mapping[str, Any]] = {}

    def device(self, name: str) -> Device | None:
        if name not in self._devices:
            config, count = self._config(name), 1
            if isinstance(config.pool, Pool):
                count = sum(x["key"] == config.key for x in config.pool.summary()["devices"])
            device = None
            if count or isinstance(self._remote, Config):
                with _session(config) as session:
                    device = Device(
                        hardware_of(session.info), max(count, 1), session.info["offers"]
                    )
            self._devices[name] = device
        return self._devices[name]

    def _listing(self, name: str) -> Mapping[str, Any]:
        if name not in self._listings:
            with _session(self._config(name)) as session:
                self._listings[name] = session._listing
        return self._listings[name]

    def lanes(
        self, configs: Sequence[E2EModelRunConfig]
    ) -> list[tuple[int, Sequence[E2EModelRunConfig]]]:
        is_by_name = isinstance(self._remote, Pool)
        groups = filter_and_group_run_configs(configs).values() if is_by_name else [configs]
        return [lane for group in groups for lane in Place.lanes(self, group)]

    def obstacle(self, config: E2EModelRunConfig, is_named: bool) -> str | None:
        if reason := super().obstacle(config, is_named or isinstance(self._remote, Pool)):
            return reason
        if config.tool != "lissom" or config.module_execution_config.environment:
            return "peers and environments need `lissom suite run` on the device itself"
        return None

    def measure(
        self, config: E2EModelRunConfig, order: TurnRequest, timeout: float
    ) -> dict[str, Any]:
        """A lost device's turn is taken again, in a pool by another."""
        where = self._config(config.target_device_spec.name)
        where = dataclasses.replace(where, session_timeout=where.session_timeout or timeout)
        for _ in range(_ATTEMPTS - 1):
            try:
                return _remote_turn(where, order)
            except (SessionCrashError, SessionTimeError) as error:
                raise Error(str(error)) from None
            except RemoteError:
                time.sleep(1)
        return _remote_turn(where, order)

    def _config(self, name: str) -> Config:
        return (
            Config(pool=self._remote, key=name) if isinstance(self._remote, Pool) else self._remote
        )


@contextlib.contextmanager
def _session(where: Config) -> Iterator[Session]:
    with contextlib.ExitStack() as stack:
        try:
            session = stack.enter_context(where.session())
        except RemoteError as error:
            raise UnreachableError(str(error)) from None
        yield session


def _remote_turn(where: Config, order: TurnRequest) -> dict[str, Any]:
    calls = read_calls(order.calls)
    with _session(where) as session:
        vm = session.load(order.model, order.device, order.allocator, threads=order.threads)
        found: dict[str, Any] = vm._ask("turn", order.function, calls, order.seconds)
        if order.is_profiled:
            found |= untimed_facts(vm, vm, order, calls)
        return found | {"threads": vm.threads}


def hardware_of(info: Mapping[str, Any]) -> Hardware:
    return Hardware(
        **{x.name: info[x.name] for x in dataclasses.fields(Hardware) if x.name in info}
    )


@contextlib.contextmanager
def open_place(remote: Remote) -> Iterator[Place]:
    if remote is None:
        yield _Here()
        return
    with contextlib.ExitStack() as stack:
        yield _Elsewhere(
            remote if isinstance(remote, Pool) else as_config(remote)._with_pool(stack)
        )
