"""Where a command runs its model: here, on a server, or on a device from a pool."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, TypeAlias

import lissom
from lissom.cli import terminal
from lissom.cli.model import ModelArgument
from lissom.runtime.device import parse_device
from lissom.runtime.discovery import find_device, list_devices
from lissom.runtime.opencl import OPENCL

if TYPE_CHECKING:
    from lissom.rpc import Config, RemoteProfiler, RemoteVirtualMachine, Session

    Machine: TypeAlias = lissom.VirtualMachine | RemoteVirtualMachine
    Profiler: TypeAlias = lissom.VirtualMachineProfiler | RemoteProfiler


def parse_place(remote: str | None, pool: str | None, key: str | None) -> Config | None:
    """What `--remote`, or `--pool` and `--key`, ask for. None is this machine."""
    if remote is not None and (pool is not None or key is not None):
        raise lissom.Error("choose either --remote, or --pool and --key")
    if (pool is None) != (key is None):
        raise lissom.Error("--pool and --key go together")
    if remote is None and pool is None:
        return None
    return lissom.rpc.Config(remote, pool=pool, key=key)


@contextmanager
def open_place(config: Config | None, device_name: str | None = None) -> Iterator[Place]:
    """Holds the device until the `with` statement ends."""
    device = None if device_name is None else parse_device(device_name)
    if config is None:
        yield Place(None, device)
        return
    if config.key is not None:
        terminal.note(f"asking the pool for a device with the key {config.key!r}")
    with config.session() as session:
        terminal.note(f"on {session.address}: {session.info['processor']}, {session.target}")
        yield Place(session, device)


@dataclass(frozen=True)
class Place:
    session: Session | None
    device: lissom.Device | None

    def devices(self) -> dict[str, Any]:
        return list_devices() if self.session is None else self.session._listing

    def aim(self, model: ModelArgument) -> ModelArgument:
        """`model`, to be compiled for this place, as far as its targets leave that open."""
        if model.is_compiled:
            return model
        is_on_gpu = self.device is not None and self.device.kind == OPENCL
        targets = list(model.targets or [OPENCL] * is_on_gpu)
        if self.device and is_on_gpu != any(name.startswith(OPENCL) for name in targets):
            raise lissom.Error(f"--target {' and '.join(targets)} does not run on {self.device}")
        if OPENCL in targets and (is_on_gpu or self.session):
            gpu = self.device if self.device and is_on_gpu else lissom.Device(OPENCL)
            own = find_device(self.devices(), gpu)["target"]
            if self.session or gpu.index:  # else it is what the plain name means
                targets[targets.index(OPENCL)] = own
        if self.session and all(name.startswith(OPENCL) for name in targets):
            if not self.session.target:
                raise lissom.Error(
                    f"there is no target for the processor at {self.session.address}"
                )
            targets.append(self.session.target + self.session.info["offers"])
        return replace(model, targets=targets or None)

    def machine(self, exe: lissom.Executable, threads: int | None) -> Machine:
        if self.session is None:
            return lissom.VirtualMachine(exe, self.device, threads=threads)
        terminal.note("loading the model on the device")
        return self.session.load(exe, self.device, threads=threads)

    def profiler(self, exe: lissom.Executable, threads: int | None) -> Profiler:
        if self.session is None:
            return lissom.VirtualMachineProfiler(exe, self.device, threads=threads)
        terminal.note("loading the model on the device")
        return self.session.load_profiler(exe, self.device, threads=threads)
