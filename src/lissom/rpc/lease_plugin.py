"""A device's side of leasing. A lease is a Dask task that lasts as long as one session."""

import asyncio
import contextlib
import time
from collections.abc import Callable
from typing import Any

import distributed

from lissom.rpc import cluster
from lissom.rpc.admission import Admission, Lease

_CLAIM_SECONDS = 10
_POLL_SECONDS = 0.01
_LEASED_POLL_SECONDS = 0.5
_PENDING_STATES = {"waiting", "constrained", "ready", "executing"}


class LeasePlugin(distributed.WorkerPlugin):
    """Tracks the requests that are queued at one device, and grants them."""

    name = "lissom-leases"

    def __init__(
        self, admission: Admission, describe: Callable[[Any], dict[str, str]], delay: float
    ) -> None:
        self._admission, self._describe, self._delay = admission, describe, delay
        self._ranks: dict[object, int] = {}

    def setup(self, worker: Any) -> None:
        self._worker, self._loop = worker, asyncio.get_running_loop()
        self._first_grant_time = time.monotonic() + self._delay

    def teardown(self, worker: Any) -> None:
        self._set_queue({})

    def transition(self, key: Any, start: str, finish: str, **_: Any) -> None:
        if request := cluster.LeaseRequest.of_task(key):
            others = {name: rank for name, rank in self._ranks.items() if name != key}
            self._set_queue(others | {key: request.rank} if finish in _PENDING_STATES else others)

    def hold(self, task: Any) -> None:
        if (lease := self._wait_for_device(task)) is None:
            return
        try:
            self._update_scheduler()
            address = self._describe(self._worker)["address"]
            grant = {"digest": lease.digest, "task": task[-1], "address": address}
            self._worker.log_event(cluster.GRANTS, grant)
            deadline = time.monotonic() + _CLAIM_SECONDS
            while not lease.is_claimed and task in self._ranks and time.monotonic() < deadline:
                time.sleep(_POLL_SECONDS)
        finally:
            self._admission.withdraw(lease)
        # A worker that loses its scheduler waits for its task before it can join again.
        while task in self._ranks and not lease.ended.wait(_LEASED_POLL_SECONDS):
            pass
        self._update_scheduler()

    def _set_queue(self, ranks: dict[object, int]) -> None:
        self._ranks = ranks  # replaced whole, since the task's thread reads it
        self._admission.has_waiters = bool(ranks)

    def _wait_for_device(self, task: Any) -> Lease | None:
        """Dask does not know of direct sessions, so it may start a task too early."""
        request = cluster.LeaseRequest.of_task(task)
        assert request is not None
        while task in (ranks := self._ranks):
            if max(ranks.values()) > request.rank:
                raise distributed.Reschedule
            may_grant = time.monotonic() >= self._first_grant_time
            if may_grant and (lease := self._admission.offer(request.digest)):
                return lease
            time.sleep(_POLL_SECONDS)
        return None

    def _update_scheduler(self) -> None:
        """Sends a heartbeat now, so that `Pool.summary` is up to date."""
        if self._worker.status == distributed.Status.running:
            with contextlib.suppress(Exception):  # the scheduler may have gone
                asyncio.run_coroutine_threadsafe(self._worker.heartbeat(), self._loop).result(1)


def hold(task: list[Any]) -> None:
    """The Dask task. `task` is its own name as a list, since a tuple would mean a dependency."""
    plugin = distributed.get_worker().plugins[LeasePlugin.name]
    assert isinstance(plugin, LeasePlugin)
    plugin.hold(tuple(task))
