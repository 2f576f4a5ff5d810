"""A server's place in a pool: a Dask worker with the device as its resource.

A lease is a task that holds that resource. It lets one session in, and lasts as long as that does.
"""

import asyncio
import contextlib
import logging
import time
from collections.abc import Callable
from typing import Any

from lissom.errors import Error
from lissom.rpc import transport
from lissom.rpc.errors import RemoteError, import_extra
from lissom.rpc.server import Server
from lissom.runtime.cpus import describe_host

TOPIC = "lissom-leases"
DEVICE, HOLDER = "lissom_device", "lissom_holder"
"""Among what the scheduler knows of a worker, and among its metrics."""

_JOIN_SECONDS = 10
_CLAIM_SECONDS = 10
_POLL_SECONDS = 0.01
_QUIET = {
    "distributed.worker.profile.enabled": False,
    "distributed.admin.tick.interval": "1s",
    "distributed.admin.system-monitor.interval": "10s",
}
"""A worker's own housekeeping must not show in the device's timings."""


def import_dask() -> Any:
    distributed = import_extra("distributed", "pool")
    if (logger := logging.getLogger("distributed")).level == logging.INFO:  # its own default
        logger.setLevel(logging.ERROR)
    return distributed


def resource_of(key: object) -> str:
    if not isinstance(key, str) or not key:
        raise Error(f"a device's key is a name, not {key!r:.60}")
    return f"lissom:{key}"


class Member:
    def __init__(self, server: Server, scheduler: str, key: str, name: str | None = None) -> None:
        """Clients reach the server by `name`, or else at the worker's own address."""
        self._server, self._scheduler, self._key, self._name = server, scheduler, key, name
        self._resource, self._distributed = resource_of(key), import_dask()
        settings = server.settings
        is_protected = scheduler.startswith("tls://") or transport.is_loopback(settings.host)
        if not (is_protected or settings.insecure):
            raise Error(
                f"refusing to join {scheduler} without TLS, since whoever reaches a Dask worker "
                "can run code on it: give a tls:// address, or --insecure"
            )

    async def run(self, report: Callable[[str], None]) -> None:
        """Until cancelled. Once it has joined, it joins again whenever the scheduler comes back."""
        has_joined = False
        while True:
            try:
                worker = await self._join()
            except Exception as error:  # Dask's share no narrower base
                if not has_joined:
                    cause = str(error.__cause__ or error) or "no answer"
                    raise RemoteError(
                        f"cannot join the pool at {self._scheduler}: {cause}"
                    ) from None
                await asyncio.sleep(1)
                continue
            has_joined = True
            report(f"joined the pool at {self._scheduler} as {self._key!r}")
            try:
                await worker.finished()
            finally:
                await worker.close(executor_wait=False)
            report(f"lost the pool at {self._scheduler}; trying to join it again")

    async def _join(self) -> Any:
        import_extra("dask", "pool").config.set(_QUIET)
        host = self._server.settings.host
        worker = self._distributed.Worker(
            self._scheduler,
            host=host,
            nthreads=1,
            resources={self._resource: 1},
            memory_limit=0,
            death_timeout=_JOIN_SECONDS,
            dashboard=False,
            dashboard_address="127.0.0.1:0",
            startup_information={DEVICE: self._describe},
            metrics={HOLDER: self._holder},
        )
        worker.extensions[DEVICE] = self
        return await worker

    def _describe(self, worker: Any) -> dict[str, Any]:
        address = transport.join_address(self._name or worker.ip.strip("[]"), self._server.port)
        return {"key": self._key, "address": address, "target": describe_host()["target"]}

    def _holder(self, _worker: Any) -> str:
        lease = self._server.admission.lease
        return lease.digest if lease else ""

    def hold(self, worker: Any, digest: str) -> None:
        admission, task = self._server.admission, worker.state.tasks[worker.get_current_task()]

        def is_wanted() -> bool:
            return (task.state, worker.status.name) == ("executing", "running")

        while (lease := admission.offer(digest)) is None:
            if not is_wanted():
                return
            time.sleep(_POLL_SECONDS)
        try:
            _update_scheduler(worker)
            worker.log_event(
                TOPIC, {"digest": digest, "worker": worker.address, **self._describe(worker)}
            )
            deadline = time.monotonic() + _CLAIM_SECONDS
            while not lease.is_claimed and is_wanted() and time.monotonic() < deadline:
                time.sleep(_POLL_SECONDS)
        finally:
            admission.withdraw(lease)
        lease.ended.wait()
        _update_scheduler(worker)


def _update_scheduler(worker: Any) -> None:
    """So that a summary need not wait for the next heartbeat."""
    with contextlib.suppress(Exception):  # the worker may be closing
        beat = asyncio.run_coroutine_threadsafe(worker.heartbeat(), worker.loop.asyncio_loop)
        beat.result(timeout=1)


def hold(digest: str) -> None:
    """The task of a lease, for the token with this digest."""
    worker = import_dask().get_worker()
    worker.extensions[DEVICE].hold(worker, digest)
