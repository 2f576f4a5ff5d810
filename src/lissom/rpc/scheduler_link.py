"""A client's link to a Dask scheduler, with a time limit and a clear error for every call."""

import asyncio
import concurrent.futures
import contextlib
import logging
import threading
from collections.abc import AsyncIterator, Coroutine
from typing import Any, TypeVar

from lissom.errors import Error
from lissom.forks import OwningProcess
from lissom.rpc import cluster
from lissom.rpc.errors import RemoteError, require_owner

T = TypeVar("T")

_CLOSE_SECONDS = 3
_THREAD = "lissom-pool"


class SchedulerLink:
    """Dask's blocking client waits for ever on a silent peer, so this runs the async one."""

    def __init__(self, address: str, security: Any) -> None:
        self.address, self._owner = address, OwningProcess()
        self._security = cluster.checked_security(address, "client", security)
        cluster.silence_dask(keep=_is_from_another_thread)
        self._client: Any = None
        self._connecting, self._closed = asyncio.Lock(), asyncio.Event()
        self._calls: set[concurrent.futures.Future[Any]] = set()
        self._lock, self._is_open = threading.Lock(), True
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._main, name=_THREAD, daemon=True)
        self._thread.start()

    def run(self, work: Coroutine[Any, Any, T]) -> T:
        """Runs `work` on the link's thread, and waits for it. Call it from any other thread."""
        closed = RemoteError(f"the pool at {self.address} is closed")
        with contextlib.ExitStack() as unless_started:
            unless_started.callback(work.close)
            require_owner(self._owner, f"the connection to the pool at {self.address}")
            with self._lock:
                if not self._is_open:
                    raise closed
                call = asyncio.run_coroutine_threadsafe(work, self._loop)
                self._calls.add(call)
            unless_started.pop_all()
        try:
            return call.result()
        except concurrent.futures.CancelledError:
            raise closed from None
        finally:
            call.cancel()  # as after Ctrl-C
            with self._lock:
                self._calls.discard(call)

    @contextlib.asynccontextmanager
    async def client(self) -> AsyncIterator[Any]:
        """Dask's client, for a brief exchange. A new one is made when the last has been lost."""
        failure = "cannot reach"
        try:
            async with asyncio.timeout(cluster.TIMEOUT_SECONDS):
                async with self._connecting:
                    if self._client is None or self._client.status != "running":
                        await self._connect()
                failure = "lost"
                yield self._client
        except Error:
            raise
        except Exception as error:  # Dask's errors have no common base class
            cause = cluster.explain(error)
            raise RemoteError(f"{failure} the pool at {self.address}: {cause}") from None

    def close(self) -> None:
        if not self._owner.is_current:
            return
        with self._lock:
            self._is_open, calls = False, list(self._calls)
        for call in calls:
            call.cancel()
        self._loop.call_soon_threadsafe(self._closed.set)
        if threading.current_thread() is not self._thread:  # a finaliser may run on any thread
            self._thread.join()

    async def _connect(self) -> None:
        await self._disconnect()
        self._client = cluster.import_dask().Client(
            self.address,
            asynchronous=True,
            security=self._security,
            set_as_default=False,
            timeout=cluster.TIMEOUT_SECONDS / 2,  # so that Dask's reason comes first
        )
        await self._client

    async def _disconnect(self) -> None:
        client, self._client = self._client, None
        if client is not None:
            with contextlib.suppress(Exception):  # the scheduler may have gone
                await asyncio.wait_for(client.close(), _CLOSE_SECONDS)

    def _main(self) -> None:
        async def stay_open() -> None:
            await self._closed.wait()
            await self._disconnect()

        with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
            runner.run(stay_open())


def _is_from_another_thread(record: logging.LogRecord) -> bool:
    """Keeps the log records of the program's own use of Dask."""
    return record.threadName != _THREAD
