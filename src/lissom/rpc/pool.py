"""Leases devices from a Dask cluster."""

import contextlib
import secrets
import time
import weakref
from collections import Counter
from collections.abc import Iterable
from functools import partial
from numbers import Integral
from typing import Any, Self

from lissom.errors import Error
from lissom.rpc import cluster, transport
from lissom.rpc.admission import digest_of
from lissom.rpc.credentials import Credentials
from lissom.rpc.errors import RemoteError
from lissom.rpc.lease_queue import Grant, LeaseQueue
from lissom.rpc.local_pool import open_local_pool
from lissom.rpc.scheduler_link import SchedulerLink
from lissom.rpc.session import Session, connect
from lissom.runtime.paths import PathLike

_ATTEMPTS = 3
"""Connections to try for each device, which may die between its grant and the session."""


class Pool:
    """The devices that have joined a Dask scheduler by `lissom serve --pool`. Safe for threads.

    Args:
        scheduler: The scheduler's address. Without one, a pool starts on loopback, with this
            machine under the key "local". It admits only the processes of this user.
        tls: As for `connect`, for the devices.
        security: A `distributed.Security` for the scheduler. By default, Dask's configuration.

    Attributes:
        address: The scheduler's address.
    """

    def __init__(
        self,
        scheduler: str | None = None,
        *,
        tls: bool | PathLike | None = None,
        security: Any = None,
    ) -> None:
        cluster.import_dask()
        with contextlib.ExitStack() as stack:
            if scheduler is None:
                if tls or security is not None:
                    raise Error(
                        "a local pool makes its own TLS credentials: "
                        "to use others, give the address of a scheduler"
                    )
                scheduler = stack.enter_context(open_local_pool())
            self.address = cluster.checked_scheduler(scheduler)
            local = Credentials.fetch(self.address)
            self._tls = local or tls
            security = local.for_dask() if local and security is None else security
            self._link = SchedulerLink(self.address, security)
            stack.callback(self._link.close)
            self._queue = LeaseQueue(self._link)
            self.summary()
            self._sessions: weakref.WeakSet[Session] = weakref.WeakSet()
            stack.callback(_close_all, self._sessions)
            self._close = weakref.finalize(self, stack.pop_all().close)

    def request(
        self,
        key: str,
        priority: int = 0,
        session_timeout: float | None = None,
        *,
        timeout: float | None = None,
    ) -> Session:
        """Waits for a device of that key, and gives a session with exclusive use of it.

        Args:
            key: The kind of device, as given to `lissom serve --key`.
            priority: The highest is served first, and equal ones in their order of arrival.
            session_timeout: As for `connect`. It counts from the start of the lease.
            timeout: The most seconds to wait. By default, for as long as the key has devices, for a
                minute after the last has gone, and not at all if this pool has never seen one.

        Raises:
            RemoteError: No device came in time, or the scheduler or the device cannot be reached.
        """
        cluster.checked_key(key)
        if not isinstance(priority, Integral) or abs(int(priority)) > cluster.MAX_PRIORITY:
            raise Error(
                f"priority must be an integer within ±{cluster.MAX_PRIORITY:,}, "
                f"not {priority!r:.60}"
            )
        transport.checked_seconds("session_timeout", session_timeout)
        timeout = transport.checked_seconds("timeout", timeout)
        deadline = None if timeout is None else time.monotonic() + timeout
        arrival = self._link.run(self._queue.now())
        # A device that no client can reach is always free, and would always be the first to grant.
        failures = Counter[str]()
        while True:
            token = secrets.token_urlsafe()
            request = cluster.LeaseRequest(key, int(priority), arrival, digest_of(token.encode()))
            grant = self._link.run(self._queue.wait(request, deadline, failures.keys()))
            try:
                session = connect(
                    grant.address, token=token, tls=self._tls, session_timeout=session_timeout
                )
                break
            except BaseException as error:
                self._finish(grant, was_used=False)
                failures[grant.worker] += 1
                if failures[grant.worker] == _ATTEMPTS or not isinstance(error, RemoteError):
                    raise
        self._sessions.add(session)
        # This also keeps the pool alive, as `Pool(address).request(key)` needs.
        session._after_close = partial(self._finish, grant, was_used=True)
        return session

    def summary(self) -> dict[str, list[dict[str, Any]]]:
        """The `devices`, and the `waiters` in the order in which they will be served.

        A device has a `key`, an `address` and a `target`, and may be `leased`. A waiter has a `key`
        and a `priority`.
        """
        return self._link.run(self._queue.summary())

    def close(self) -> None:
        """Disconnects, and ends the pool's sessions and waiting requests."""
        self._close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<lissom.rpc.Pool at {self.address}>"

    def _finish(self, grant: Grant, was_used: bool) -> None:
        with contextlib.suppress(RemoteError):  # a closed or lost pool has no tasks
            self._link.run(self._queue.finish(grant, was_used))


def _close_all(sessions: Iterable[Session]) -> None:
    for session in list(sessions):
        session.close()
