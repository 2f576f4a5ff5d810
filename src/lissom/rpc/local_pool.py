"""A pool on loopback, with this machine as its one device.

It has a process of its own, so that Dask's settings, threads and logs stay out of the caller's. The
process ends with the caller, however that ends.
"""

import asyncio
import contextlib
import secrets
import signal
from collections.abc import Iterator
from multiprocessing.connection import Connection

from lissom.errors import Error
from lissom.processes.child import Child, set_parent_death_signal
from lissom.rpc import cluster
from lissom.rpc.credentials import Credentials
from lissom.rpc.errors import RemoteError

KEY = "local"


@contextlib.contextmanager
def open_local_pool() -> Iterator[str]:
    """Gives the address of its scheduler."""
    child, reply = Child(f"{__name__}.main"), "it crashed"
    try:
        with contextlib.suppress(EOFError, OSError):
            reply = child.connection.recv()
        if not reply.startswith("tls://"):
            raise RemoteError(f"cannot start a local pool: {reply}")
        yield reply
    finally:
        child.stop(grace=cluster.TIMEOUT_SECONDS)


def main(parent: Connection) -> None:
    try:
        asyncio.run(_serve(parent))
    except (Error, OSError) as error:
        parent.send(str(error))


async def _serve(parent: Connection) -> None:
    credentials = Credentials.generate()

    from lissom.rpc import dask_servers
    from lissom.rpc.pool_worker import PoolWorker
    from lissom.rpc.server import Server, Settings

    cluster.silence_dask()
    dask_servers.configure()
    async with contextlib.AsyncExitStack() as stack:
        scheduler = await stack.enter_async_context(
            dask_servers.Scheduler(
                host="127.0.0.1",
                port=0,
                protocol="tls",
                security=credentials.for_dask(),
                dashboard=False,
            )
        )
        stack.callback((await credentials.share(scheduler.address)).close)
        server = Server(Settings(secrets.token_urlsafe(), port=0, tls=credentials.for_grpc()))
        stack.callback(server.stop)
        worker = PoolWorker(server, scheduler.address, KEY, credentials=credentials)
        running = asyncio.create_task(
            worker.run(lambda _news: parent.send(scheduler.address), delay=0)
        )

        def stop() -> None:
            if loop.remove_reader(parent):
                running.cancel()

        loop = asyncio.get_running_loop()
        loop.add_reader(parent, stop)
        # If the parent dies, Dask still gets to remove its scratch folders.
        loop.add_signal_handler(signal.SIGTERM, stop)
        set_parent_death_signal(signal.SIGTERM)
        with contextlib.suppress(asyncio.CancelledError):
            await running
