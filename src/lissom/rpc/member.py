"""A server's place in a pool: a Dask worker with the device as its resource."""

import asyncio
import contextlib
from collections.abc import Callable
from typing import Any

from lissom.errors import Error
from lissom.rpc import cluster, transport
from lissom.rpc.errors import RemoteError, import_extra
from lissom.rpc.server import Server
from lissom.runtime.cpus import describe_host

_REJOIN_SECONDS = 1
_GATHER_SECONDS = 1.5
_SETTINGS = {
    # A worker's own housekeeping must not show in the device's timings.
    "distributed.worker.profile.enabled": False,
    "distributed.admin.tick.interval": "1s",
    "distributed.admin.system-monitor.interval": "10s",
    # Its HTTP port cannot be turned off, and asks for no certificate.
    "distributed.worker.http.routes": [],
}


class Member:
    """It changes Dask's settings and logging, so it needs a process to itself."""

    def __init__(self, server: Server, scheduler: str, key: str, name: str | None = None) -> None:
        """Clients reach the server by `name`, or else at the worker's own address."""
        self._server, self._name = server, name
        self._scheduler, self._key = cluster.checked_scheduler(scheduler), cluster.checked_key(key)
        hosts = (server.settings.host, cluster.host_of(self._scheduler))
        is_protected = self._scheduler.startswith("tls://") or server.settings.insecure
        if not (is_protected or all(map(transport.is_loopback, hosts))):
            raise Error(
                f"refusing to join {self._scheduler} without TLS, since whoever reaches a Dask "
                "worker can run code on it: give a tls:// address, or --insecure"
            )
        if not name and transport.is_loopback(hosts[0]) and not transport.is_loopback(hosts[1]):
            raise Error(
                f"the pool's clients could not reach {hosts[0]}, which is loopback: give --host "
                "this machine's own address, or --advertise the name of a tunnel to it"
            )
        self._security = cluster.checked_security(self._scheduler, "worker")
        import_extra("dask", "pool").config.set(_SETTINGS)
        cluster.silence_dask()

    async def run(self, report: Callable[[str], None], delay: float = _GATHER_SECONDS) -> None:
        """Until cancelled. Once it has joined, it joins again whenever the scheduler comes back.

        It grants nothing for `delay` seconds after joining, so that those who wait already have all
        queued here, and the first in rank is served rather than the first to notice.
        """
        has_joined = False
        while True:
            worker = self._make_worker(delay)
            try:
                await worker
                has_joined = True
                report(f"joined the pool at {self._scheduler} as {self._key!r}")
                await worker.finished()
                report(f"lost the pool at {self._scheduler}; trying to join it again")
            except Exception as error:  # Dask's share no narrower base
                if not has_joined:
                    raise RemoteError(
                        f"cannot join the pool at {self._scheduler}: {cluster.explain(error)}"
                    ) from None
                await asyncio.sleep(_REJOIN_SECONDS)
            finally:
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(cluster.PATIENCE_SECONDS):
                        await worker.close(executor_wait=False)

    def _make_worker(self, delay: float) -> Any:
        from lissom.rpc.lessor import Lessor

        return cluster.import_dask().Worker(
            self._scheduler,
            host=self._server.settings.host,
            security=self._security,
            nthreads=1,
            resources={cluster.resource_of(self._key): 1},
            memory_limit=0,
            death_timeout=cluster.PATIENCE_SECONDS,
            dashboard=False,
            dashboard_address="127.0.0.1:0",
            plugins=(Lessor(self._server.admission, self._describe, delay),),
            startup_information={cluster.DEVICE: self._describe},
            metrics={cluster.HOLDER: self._holder},
        )

    def _describe(self, worker: Any) -> dict[str, str]:
        host = self._name or cluster.host_of(worker.address)
        address = transport.join_address(host, self._server.port)
        return {"key": self._key, "address": address, "target": describe_host()["target"]}

    def _holder(self, _worker: Any) -> str:
        lease = self._server.admission.lease
        return lease.digest if lease else ""
