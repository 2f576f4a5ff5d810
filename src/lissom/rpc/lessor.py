"""The task of a lease. It holds the device's resource, lets one session in, and ends with that."""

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
_WANTED = {"waiting", "constrained", "ready", "executing"}


class Lessor(distributed.WorkerPlugin):
    """Follows the requests that are queued at one device, and grants them."""

    name = "lissom-lessor"

    def __init__(
        self, admission: Admission, describe: Callable[[Any], dict[str, str]], delay: float
    ) -> None:
        self._admission, self._describe, self._delay = admission, describe, delay
        self._ranks: dict[object, int] = {}

    def setup(self, worker: Any) -> None:
        self._worker, self._loop = worker, asyncio.get_running_loop()
        self._opening = time.monotonic() + self._delay

    def teardown(self, worker: Any) -> None:
        self._set_queue({})

    def transition(self, key: Any, start: str, finish: str, **_: Any) -> None:
        if request := cluster.Request.of_task(key):
            others = {name: rank for name, rank in self._ranks.items() if name != key}
            self._set_queue(others | {key: request.rank} if finish in _WANTED else others)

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
        request = cluster.Request.of_task(task)
        assert request is not None
        while task in (ranks := self._ranks):
            if max(ranks.values()) > request.rank:
                raise distributed.Reschedule
            is_open = time.monotonic() >= self._opening
            if is_open and (lease := self._admission.offer(request.digest)):
                return lease
            time.sleep(_POLL_SECONDS)
        return None

    def _update_scheduler(self) -> None:
        """So that a summary need not wait for the next heartbeat."""
        if self._worker.status == distributed.Status.running:
            with contextlib.suppress(Exception):  # the scheduler may have gone
                asyncio.run_coroutine_threadsafe(self._worker.heartbeat(), self._loop).result(1)


def hold(task: list[Any]) -> None:
    """`task` is its own name, as a list: Dask would take a tuple for a task to depend on."""
    lessor = distributed.get_worker().plugins[Lessor.name]
    assert isinstance(lessor, Lessor)
    lessor.hold(tuple(task))
