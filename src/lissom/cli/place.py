"""Where a command runs its model: here, on a server, or on a device from a pool."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, TypeAlias

import lissom
from lissom.cli import terminal
from lissom.cli.model import ModelArgument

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
def open_place(config: Config | None) -> Iterator[Place]:
    """Holds the device until the `with` statement ends."""
    if config is None:
        yield Place(None)
        return
    if config.key is not None:
        terminal.note(f"asking the pool for a device with the key {config.key!r}")
    with config.session() as session:
        terminal.note(f"on {session.address}: {session.info['processor']}, {session.target}")
        yield Place(session)


@dataclass(frozen=True)
class Place:
    session: Session | None

    def aim(self, model: ModelArgument) -> ModelArgument:
        """`model`, to be compiled for this place unless it is compiled or has its targets."""
        if self.session is None or model.targets or model.is_compiled:
            return model
        if not self.session.target:
            raise lissom.Error(f"there is no target for the processor at {self.session.address}")
        return replace(model, targets=[self.session.target + self.session.info["offers"]])

    def machine(self, exe: lissom.Executable, threads: int | None) -> Machine:
        if self.session is None:
            return lissom.VirtualMachine(exe, threads=threads)
        terminal.note("loading the model on the device")
        return self.session.load(exe, threads=threads)

    def profiler(self, exe: lissom.Executable, threads: int | None) -> Profiler:
        if self.session is None:
            return lissom.VirtualMachineProfiler(exe, threads=threads)
        terminal.note("loading the model on the device")
        return self.session.load_profiler(exe, threads=threads)
