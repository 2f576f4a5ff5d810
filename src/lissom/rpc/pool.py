"""Leases devices from a Dask cluster.

Dask assigns a task to a worker at once, where it might wait while another falls idle. So a request
queues at every device of its key, takes the first that is granted, and withdraws from the others.
"""

from __future__ import annotations

import contextlib
import functools
import math
import queue
import secrets
import time
import weakref
from collections.abc import Iterable, Iterator
from numbers import Real
from typing import TYPE_CHECKING, Any, Self

from lissom.errors import Error
from lissom.rpc import transport
from lissom.rpc.admission import digest_of
from lissom.rpc.errors import RemoteError
from lissom.rpc.session import Session, connect
from lissom.runtime.paths import PathLike

if TYPE_CHECKING:
    from lissom.rpc.local_pool import LocalPool

_TASK = "lissom-lease"
_CONNECT_SECONDS = 10
_ABSENCE_SECONDS = 10
_POLL_SECONDS = 0.25
_ATTEMPTS = 3


class Pool:
    """The devices that have joined a Dask scheduler by `lissom serve --pool`. Safe for threads.

    Args:
        scheduler: Its address. Without one, a pool starts on loopback, with this machine as a
            device of the key "local".
        tls: As for `connect`, for the devices.
        security: A `distributed.Security` for the scheduler. By default, Dask's configuration.
    """

    def __init__(
        self,
        scheduler: str | None = None,
        *,
        tls: bool | PathLike | None = None,
        security: Any = None,
    ) -> None:
        from lissom.rpc import local_pool, member

        if not isinstance(scheduler, str | None):
            raise Error(f"a pool's address is a string, not {scheduler!r:.60}")
        self._member, distributed = member, member.import_dask()
        local = local_pool.LocalPool() if scheduler is None else None
        self.address: str = local.address if local else str(scheduler)
        self._tls = False if local and tls is None else tls
        self._grants: dict[str, queue.SimpleQueue[dict[str, str]]] = {}
        self._sessions: weakref.WeakSet[Session] = weakref.WeakSet()
        grants = self._grants

        def deliver(event: tuple[float, dict[str, str]]) -> None:
            if waiting := grants.get(event[1]["digest"]):
                waiting.put(event[1])

        try:
            self._client = distributed.Client(
                self.address, timeout=_CONNECT_SECONDS, security=security, set_as_default=False
            )
        except Exception as error:  # Dask's share no narrower base
            raise RemoteError(f"cannot reach the pool at {self.address}: {error}") from None
        self._client.subscribe_topic(member.TOPIC, deliver)
        self._close = weakref.finalize(self, _close, self._sessions, self._client, local)

    def request(
        self,
        key: str,
        priority: float = 0,
        session_timeout: float | None = None,
        *,
        timeout: float | None = None,
    ) -> Session:
        """Waits for a device of that key, and gives a session that has it alone until it closes.

        Args:
            priority: The highest is served first, and equal ones in their order.
            session_timeout: As for `connect`. It counts from the start of the lease.
            timeout: The most seconds to wait. By default, for as long as the key has devices, and
                for ten seconds while it has none.
        """
        self._member.resource_of(key)
        if not isinstance(priority, Real) or not math.isfinite(priority):
            raise Error(f"priority must be a number, not {priority!r:.60}")
        transport.checked_seconds("session_timeout", session_timeout)
        deadline = time.monotonic() + (transport.checked_seconds("timeout", timeout) or math.inf)
        for attempts_left in reversed(range(_ATTEMPTS)):
            token = secrets.token_urlsafe()
            address, task = self._wait(key, float(priority), digest_of(token.encode()), deadline)
            try:
                session = connect(
                    address, token=token, tls=self._tls, session_timeout=session_timeout
                )
            except BaseException as error:
                task.cancel()
                if not attempts_left or not isinstance(error, RemoteError):
                    raise
            else:
                self._sessions.add(session)
                session._after_close = functools.partial(_wait_for_end, task)
                return session
        raise AssertionError

    def summary(self) -> dict[str, list[dict[str, Any]]]:
        """The `devices`, and the `waiters` in the order in which they will be served.

        A device has a `key`, an `address` and a `target`, and may be `leased`. A waiter has a `key`
        and a `priority`.
        """
        member = self._member
        with self._reaching():
            tasks = self._client.processing()
            workers = self._workers()
        holders = {name: x["metrics"].get(member.HOLDER, "") for name, x in workers.items()}
        devices = [x[member.DEVICE] | {"leased": bool(holders[n])} for n, x in workers.items()]
        names = (task for queued in tasks.values() for task in queued if isinstance(task, tuple))
        requests = {name[1:5] for name in names if name[0] == _TASK}
        return {
            "devices": sorted(devices, key=lambda device: (device["key"], device["address"])),
            "waiters": [
                {"key": key, "priority": priority}
                for key, priority, _, digest in sorted(requests, key=lambda x: (-x[1], x[2]))
                if digest not in holders.values()
            ],
        }

    def close(self) -> None:
        """Ends its sessions too."""
        self._close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<lissom.rpc.Pool at {self.address}>"

    def _workers(self) -> dict[str, Any]:
        identity = self._client.sync(self._client.scheduler.identity, n_workers=-1)
        return {name: x for name, x in identity["workers"].items() if self._member.DEVICE in x}

    @contextlib.contextmanager
    def _reaching(self) -> Iterator[None]:
        if not self._close.alive:
            raise RemoteError(f"the pool at {self.address} is closed")
        try:
            yield
        except Error:
            raise
        except Exception as error:
            raise RemoteError(f"lost the pool at {self.address}: {error}") from None

    def _wait(self, key: str, priority: float, digest: str, deadline: float) -> tuple[str, Any]:
        """The address of the device that was granted, and the task that holds it."""
        member, tasks = self._member, dict[str, Any]()
        grants = self._grants[digest] = queue.SimpleQueue()
        name, last_seen = (_TASK, key, priority, time.time(), digest), time.monotonic()
        try:
            with self._reaching():
                while True:
                    keys = {w: x[member.DEVICE]["key"] for w, x in self._workers().items()}
                    for worker in (w for w in keys if keys[w] == key):
                        last_seen = time.monotonic()
                        if worker in tasks and tasks[worker].status == "error":
                            tasks[worker].result()
                        # One that is done has expired unclaimed, as when this process was paused.
                        if worker not in tasks or tasks[worker].done():
                            tasks[worker] = self._submit((*name, secrets.token_hex(8)), worker)
                    with contextlib.suppress(queue.Empty):
                        grant = grants.get(timeout=_POLL_SECONDS)
                        return grant["address"], tasks.pop(grant["worker"])
                    patience = last_seen + _ABSENCE_SECONDS if deadline == math.inf else deadline
                    if time.monotonic() > patience:
                        raise RemoteError(self._why_not(key, set(keys.values())))
        finally:
            del self._grants[digest]
            with contextlib.suppress(Exception):  # without a scheduler, nothing is queued
                self._client.cancel(list(tasks.values()))

    def _submit(self, name: tuple[Any, ...], worker: str) -> Any:
        _, key, priority, _, digest, _ = name
        return self._client.submit(
            self._member.hold,
            digest,
            key=name,
            workers=[worker],
            resources={self._member.resource_of(key): 1},
            priority=priority,
            fifo_timeout="0ms",
        )

    def _why_not(self, key: str, known: set[str]) -> str:
        if key in known:
            return f"no device with the key {key!r} became free in time"
        keys = ", ".join(map(repr, sorted(known))) or "none"
        return f"the pool at {self.address} has no device with the key {key!r}; it has {keys}"


def _wait_for_end(task: Any) -> None:
    """After this, a summary shows the device as free."""
    with contextlib.suppress(Exception):  # the device or the scheduler has gone
        task.result(timeout=1)
    task.release()


def _close(sessions: Iterable[Session], client: Any, local: LocalPool | None) -> None:
    for session in list(sessions):
        session.close()
    client.close()
    if local:
        local.close()
