"""Joins a server to a pool, as a Dask worker with the device as its resource."""

import asyncio
import contextlib
from collections.abc import Callable
from typing import Any

from lissom.errors import Error
from lissom.rpc import cluster, transport
from lissom.rpc.credentials import Credentials
from lissom.rpc.errors import RemoteError
from lissom.rpc.server import Server
from lissom.runtime.cpus import describe_host

_REJOIN_SECONDS = 1
_FIRST_GRANT_SECONDS = 1.5


class PoolWorker:
    """It changes Dask's settings and logging, so it needs a process to itself."""

    def __init__(
        self,
        server: Server,
        scheduler: str,
        key: str,
        name: str | None = None,
        credentials: Credentials | None = None,
    ) -> None:
        """Clients reach the server by `name`, or else at the worker's own address.

        A local pool's `credentials` take the place of those in Dask's configuration.
        """
        self._server, self._name = server, name
        self._scheduler, self._key = cluster.checked_scheduler(scheduler), cluster.checked_key(key)
        if not (self._scheduler.startswith("tls://") or server.settings.insecure):
            raise Error(
                f"refusing to join {self._scheduler} without TLS, since whoever reaches the pool "
                "can run code here, and on loopback that is every user of this machine: "
                "give a tls:// address, or --insecure"
            )
        hosts = (server.settings.host, cluster.host_of(self._scheduler))
        if not name and transport.is_loopback(hosts[0]) and not transport.is_loopback(hosts[1]):
            raise Error(
                f"the pool's clients could not reach {hosts[0]}, which is loopback: give --host "
                "this machine's own address, or --advertise the name of a tunnel to it"
            )
        security = credentials.for_dask() if credentials else None
        self._security = cluster.checked_security(self._scheduler, "worker", security)
        cluster.silence_dask()

    async def run(self, report: Callable[[str], None], delay: float = _FIRST_GRANT_SECONDS) -> None:
        """Runs until cancelled. After a first join, it joins again whenever the scheduler is back.

        It grants nothing for `delay` seconds after joining. Waiting clients then have time to queue
        here, so the highest priority is served, and not the first client to notice the device.
        """
        from lissom.rpc import dask_servers

        dask_servers.configure()
        has_joined = False
        while True:
            worker = self._make_worker(delay)
            try:
                await worker
                has_joined = True
                report(f"joined the pool at {self._scheduler} as {self._key!r}")
                await worker.finished()
                report(f"lost the pool at {self._scheduler}; trying to join it again")
            except Exception as error:  # Dask's errors have no common base class
                if not has_joined:
                    raise RemoteError(
                        f"cannot join the pool at {self._scheduler}: {cluster.explain(error)}"
                    ) from None
                await asyncio.sleep(_REJOIN_SECONDS)
            finally:
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(cluster.TIMEOUT_SECONDS):
                        await worker.close(executor_wait=False)

    def _make_worker(self, delay: float) -> Any:
        from lissom.rpc.dask_servers import Worker
        from lissom.rpc.lease_plugin import LeasePlugin

        return Worker(
            self._scheduler,
            host=self._server.settings.host,
            security=self._security,
            nthreads=1,
            resources={cluster.resource_of(self._key): 1},
            memory_limit=0,
            death_timeout=cluster.TIMEOUT_SECONDS,
            dashboard=False,
            plugins=(LeasePlugin(self._server.admission, self._describe, delay),),
            startup_information={cluster.DEVICE: self._describe},
            metrics={cluster.HOLDER: self._holder},
        )

    def _describe(self, worker: Any) -> dict[str, str]:
        host = self._name or cluster.host_of(worker.address)
        address = transport.join_address(host, self._server.lease_port)
        return {"key": self._key, "address": address, "target": describe_host()["target"]}

    def _holder(self, _worker: Any) -> str:
        lease = self._server.admission.lease
        return lease.digest if lease else ""
