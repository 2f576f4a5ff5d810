"""A client's side of a pool's queue. It runs on the thread of its `SchedulerLink`."""

import asyncio
import contextlib
import math
import secrets
import time
from collections.abc import Set
from typing import Any, NamedTuple

from lissom.rpc import cluster
from lissom.rpc.cluster import DEVICE, HOLDER, LeaseRequest
from lissom.rpc.errors import RemoteError
from lissom.rpc.scheduler_link import SchedulerLink

_POLL_SECONDS = 0.25
_ABSENCE_SECONDS = 60
_END_SECONDS = 2
_PLACEHOLDER = "lissom-ticket"
"""A task that lists a waiter, even while its key has no device. No worker has its resource."""


class Grant(NamedTuple):
    address: str
    worker: str
    task: Any
    """Dask's future. The lease lapses if it is dropped before the session opens."""


class LeaseQueue:
    def __init__(self, link: SchedulerLink) -> None:
        self._link = link
        self._keys_seen: set[str] = set()
        self._listeners: dict[str, asyncio.Queue[dict[str, str]]] = {}

    async def now(self) -> int:
        """The scheduler's clock, for a request's `arrival`."""
        async with self._link.client() as client:
            return int(1000 * await client.run_on_scheduler(time.time))

    async def summary(self) -> dict[str, list[dict[str, Any]]]:
        async with self._link.client() as client:
            names = await client.who_has()
            workers = (await self._workers(client)).values()
        requests = [
            x for name in names if (x := LeaseRequest.of_task(name)) and name[-1] == _PLACEHOLDER
        ]
        holders = {each["metrics"].get(HOLDER) for each in workers}
        devices = [x[DEVICE] | {"leased": bool(x["metrics"].get(HOLDER))} for x in workers]
        return {
            "devices": sorted(devices, key=lambda device: (device["key"], device["address"])),
            "waiters": [
                {"key": request.key, "priority": request.priority}
                for request in sorted(requests, key=lambda request: -request.rank)
                if request.digest not in holders
            ],
        }

    async def wait(
        self, request: LeaseRequest, deadline: float | None, unreachable: Set[str]
    ) -> Grant:
        """Waits for a lease. Workers in `unreachable` are tried only if the key has no others."""
        grants = self._listeners[request.digest] = asyncio.Queue()
        tasks: dict[str, Any] = {}
        last_seen = time.monotonic() if request.key in self._keys_seen else -math.inf
        try:
            async with self._link.client() as client:
                client.subscribe_topic(cluster.GRANTS, self._deliver)
                tasks[_PLACEHOLDER] = _submit(
                    client, request, _PLACEHOLDER, resources={_PLACEHOLDER: 1}
                )
            while True:
                keys = await self._queue_everywhere(request, tasks, unreachable)
                last_seen = time.monotonic() if request.key in keys else last_seen
                left = (deadline or last_seen + _ABSENCE_SECONDS) - time.monotonic()
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(_POLL_SECONDS):
                        grant = await grants.get()
                    for worker, task in tasks.items():
                        if task.key[-1] == grant["task"] and not task.done():
                            return Grant(grant["address"], worker, tasks.pop(worker))
                if left < 0 and grants.empty():
                    raise RemoteError(self._timeout_message(request.key, keys))
        finally:
            del self._listeners[request.digest]
            for task in tasks.values():
                task.release()

    async def finish(self, grant: Grant, was_used: bool) -> None:
        """Releases a lease, and waits until a summary shows the device as free."""
        try:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_END_SECONDS):
                    while (
                        was_used
                        and not grant.task.done()
                        and await self._is_connected(grant.worker)
                    ):
                        await asyncio.sleep(0.01)
        finally:
            grant.task.release()

    async def _is_connected(self, worker: str) -> bool:
        async with self._link.client() as client:
            return worker in await self._workers(client)

    async def _queue_everywhere(
        self, request: LeaseRequest, tasks: dict[str, Any], unreachable: Set[str]
    ) -> set[str]:
        """Queues a task at each device of the key. Gives all the keys that have devices."""
        if tasks[_PLACEHOLDER].cancelled():
            raise RemoteError(f"lost the pool at {self._link.address} while waiting")
        async with self._link.client() as client:
            keys = {name: x[DEVICE]["key"] for name, x in (await self._workers(client)).items()}
            for task in tasks.values():
                if task.status == "error":
                    raise RemoteError(
                        f"the pool at {self._link.address} cannot run a lease. Do its scheduler "
                        f"and devices have this version of Lissom? {await task.exception()!r}"
                    )
            workers = {name for name, key in keys.items() if key == request.key}
            for worker in workers - unreachable or workers:
                # A finished task is a lease that expired, as when this process was paused.
                if worker not in tasks or tasks[worker].done():
                    resources = {cluster.resource_of(request.key): 1}
                    tasks[worker] = _submit(
                        client, request, secrets.token_hex(8), resources=resources, workers=[worker]
                    )
        return set(keys.values())

    async def _workers(self, client: Any) -> dict[str, Any]:
        # `scheduler_info` would give an old answer when the scheduler has gone.
        workers = (await client.scheduler.identity(n_workers=-1))["workers"]
        devices = {name: worker for name, worker in workers.items() if DEVICE in worker}
        self._keys_seen.update(worker[DEVICE]["key"] for worker in devices.values())
        return devices

    def _deliver(self, event: tuple[float, dict[str, str]]) -> None:
        if listener := self._listeners.get(event[1]["digest"]):
            listener.put_nowait(event[1])

    def _timeout_message(self, key: str, known: set[str]) -> str:
        if key in known:
            return f"no device with the key {key!r} became free in time"
        keys = ", ".join(map(repr, sorted(known))) or "none"
        return f"the pool at {self._link.address} has no device with the key {key!r}; it has {keys}"


def _submit(client: Any, request: LeaseRequest, suffix: str, **constraints: Any) -> Any:
    from lissom.rpc.lease_plugin import hold

    name = request.task_name(suffix)
    return client.submit(hold, list(name), key=name, priority=request.rank, **constraints)
