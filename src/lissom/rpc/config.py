"""`Config` says where a device is, and `run_module_via_rpc` runs on it in one call."""

import contextlib
import dataclasses
from collections.abc import Callable, Iterator, Mapping
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, TypeVar

from lissom.errors import Error
from lissom.rpc.machine import RemoteVirtualMachine
from lissom.rpc.pool import Pool
from lissom.rpc.session import Session, connect
from lissom.runtime.device import Device
from lissom.runtime.executable import Executable
from lissom.runtime.paths import PathLike

T = TypeVar("T")


@dataclass(frozen=True)
class Config:
    """Where to find a device: at a server's `address`, or under a `key` in a `pool`.

    `token`, `tls`, `priority` and `session_timeout` are as for `connect` and `Pool.request`.

    Attributes:
        pool: A `Pool`, a scheduler's address, or None to start a local pool.
    """

    address: str | None = None
    _: KW_ONLY
    token: str | None = field(default=None, repr=False)
    tls: bool | PathLike | None = None
    pool: Pool | str | None = None
    key: str | None = None
    priority: int = 0
    session_timeout: float | None = None

    def __post_init__(self) -> None:
        if (self.address is None) == (self.key is None) or (self.address and self.pool):
            raise Error("give either the address of a server, or a pool and the key of a device")
        if self.tls and isinstance(self.pool, Pool) and self.tls != self.pool._tls:
            raise Error("this Pool connects to its devices with its own `tls`: give it to Pool()")

    @contextlib.contextmanager
    def session(self) -> Iterator[Session]:
        """A session on the device, for a `with` statement."""
        with contextlib.ExitStack() as stack:
            if self.key is None:
                session = connect(
                    str(self.address),
                    token=self.token,
                    tls=self.tls,
                    session_timeout=self.session_timeout,
                )
            else:
                pool = self._with_pool(stack).pool
                assert isinstance(pool, Pool)
                session = pool.request(self.key, self.priority, self.session_timeout)
            yield stack.enter_context(session)

    def _with_pool(self, stack: contextlib.ExitStack) -> "Config":
        """A copy whose sessions share one `Pool`, which stays open as long as `stack` does."""
        if self.key is None or isinstance(self.pool, Pool):
            return self
        pool = stack.enter_context(Pool(self.pool, tls=self.tls))
        return dataclasses.replace(self, pool=pool, tls=None)


def as_config(config: Config | str | Mapping[str, Any]) -> Config:
    if isinstance(config, Config):
        return config
    if isinstance(config, str):
        return Config(config)
    if not isinstance(config, Mapping):
        raise Error(
            f"expected an rpc.Config, a dict of its fields or an address, not {config!r:.60}"
        )
    names = [each.name for each in dataclasses.fields(Config)]
    if unknown := [name for name in config if name not in names]:
        raise Error(f"a Config has no field {unknown[0]!r}; it has {', '.join(names)}")
    return Config(**config)


def run_module_via_rpc(
    config: Config | str | Mapping[str, Any],
    exe: Executable | PathLike,
    args: Mapping[str, object],
    continuation: Callable[[RemoteVirtualMachine, Device, dict[str, Any]], T],
) -> T:
    """Opens a session, calls `continuation` in it, and closes it, even after an error.

    Args:
        config: A `Config`, a dict of its fields, or a server's address.
        exe: The executable or `.lsm` file to upload.
        args: The inputs to upload, by name.
        continuation: Called as `continuation(vm, device, inputs)`, with the uploaded inputs.

    Returns:
        What `continuation` returns.
    """
    if not isinstance(args, Mapping):
        raise Error(f"args must be a dict of inputs by name, not {type(args).__name__}")
    with as_config(config).session() as session:
        vm = session.load(exe)
        return continuation(vm, vm.devices[-1], session.to_device(args))
