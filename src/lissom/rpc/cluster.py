"""The conventions by which a pool's clients and devices use Dask.

Dask assigns a task to a worker at once, where it might wait while another falls idle. So a request
queues a task at every device of its key, takes the first that is granted, and withdraws the others.
"""

import logging
from collections.abc import Callable
from typing import Any, NamedTuple, Self

from lissom.errors import Error
from lissom.rpc import transport
from lissom.rpc.errors import import_extra

GRANTS = "lissom-grants"
"""The event topic on which a device announces which request has its lease."""
DEVICE, HOLDER = "lissom_device", "lissom_holder"
"""Keys in a worker's start-up information and in its metrics."""
MAX_PRIORITY = 1_000_000
TIMEOUT_SECONDS = 10
"""How long to wait for the scheduler to answer."""

_TASK = "lissom-lease"
_ARRIVAL_BITS = 43
_DEFAULT_PORT = 8786


class LeaseRequest(NamedTuple):
    """A request for a device. Its tasks' names hold its fields, so any client can list it."""

    key: str
    priority: int
    arrival: int
    """Milliseconds on the scheduler's clock, since those of the clients may differ."""
    digest: str
    """The hash of the session's token. The token itself never passes through Dask."""

    @property
    def rank(self) -> int:
        """Dask's priority, in 64 bits. It keeps the order even at a device that joins later."""
        return (self.priority << _ARRIVAL_BITS) - self.arrival

    def task_name(self, suffix: str) -> tuple[str | int, ...]:
        return (_TASK, *self, suffix)

    @classmethod
    def of_task(cls, name: object) -> Self | None:
        return cls(*name[1:-1]) if isinstance(name, tuple) and name[:1] == (_TASK,) else None


def import_dask() -> Any:
    return import_extra("distributed", "pool")


def silence_dask(keep: Callable[[logging.LogRecord], bool] = lambda _record: False) -> None:
    """Hides Dask's tracebacks for errors that Lissom reports, unless its logging is configured."""
    import_dask()
    config = import_extra("dask", "pool").config
    if not config.get("logging", None) and not config.get("distributed.logging", None):
        for name in list(logging.root.manager.loggerDict):
            if name.partition(".")[0] == "distributed":
                logging.getLogger(name).addFilter(keep)


def checked_key(key: object) -> str:
    if not isinstance(key, str) or not key or not key.isprintable():
        raise Error(f"a device's key is a name, not {key!r:.60}")
    return key


def resource_of(key: str) -> str:
    return f"lissom:{key}"


def checked_scheduler(address: object) -> str:
    """The address in full, as `tcp://HOST:PORT` or `tls://HOST:PORT`."""
    if isinstance(address, str):
        scheme, _, host = address.strip().rpartition("://")
        if ":" not in host or host.endswith("]"):
            host += f":{_DEFAULT_PORT}"
        try:
            if scheme in ("", "tcp", "tls"):
                return f"{scheme or 'tcp'}://{transport.checked_address(host)}"
        except Error:
            pass
    raise Error(f"a pool's address is tls://HOST:PORT or tcp://HOST:PORT, not {address!r:.60}")


def host_of(scheduler: str) -> str:
    return transport.split_address(scheduler.partition("://")[2])[0]


def checked_security(scheduler: str, role: str, security: Any = None) -> Any:
    """A `distributed.Security` that suits the address. By default, Dask's configuration."""
    kind = import_dask().Security
    if not isinstance(security, kind | None):
        raise Error(f"security must be a distributed.Security, not {security!r:.60}")
    security = security or kind()
    if scheduler.startswith("tls://"):
        try:
            context = security.get_connection_args(role)["ssl_context"]
        except OSError as error:
            raise Error(f"cannot use Dask's TLS files for a {role}: {error}") from None
        if context is None:
            raise Error(
                f"{scheduler} needs a certificate: set ca-file, {role}.cert and {role}.key "
                "under distributed.comm.tls in Dask's configuration. A local pool admits only its "
                "own user, while it is open"
            )
    elif security.require_encryption:
        raise Error(f"Dask is set to require encryption, but {scheduler} is no tls:// address")
    return security


def explain(error: BaseException) -> str:
    """Dask wraps the cause in errors that only say what it was doing."""
    while error.__cause__ and not isinstance(error, TimeoutError):
        error = error.__cause__
    return "no answer" if isinstance(error, TimeoutError) else str(error) or type(error).__name__
