"""A pool on loopback, with this machine as its one device.

It has a process of its own, so that Dask's settings, threads and logs stay out of the caller's. The
process ends with its standard input, and so with the caller, however that ends.
"""

import asyncio
import contextlib
import secrets
import subprocess
import sys

from lissom.errors import Error
from lissom.rpc import cluster
from lissom.rpc.errors import RemoteError, import_extra

KEY = "local"

_SETTINGS = {
    "distributed.comm.require-encryption": False,
    "distributed.scheduler.http.routes": [],
    "distributed.worker.profile.enabled": False,
}


class LocalPool:
    def __init__(self) -> None:
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-c", f"import {__name__} as pool; pool.main()"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            start_new_session=True,  # Ctrl-C is for the caller
        )
        assert self._process.stdout is not None
        try:
            self.address = self._process.stdout.readline().strip()
            if not self.address.startswith("tcp://"):
                raise RemoteError(f"cannot start a local pool: {self.address or 'it crashed'}")
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        try:
            # Not the end of input alone: a forked child may hold the pipe open.
            self._process.communicate("\n", cluster.PATIENCE_SECONDS)
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.communicate()


def main() -> None:
    try:
        asyncio.run(_serve())
    except Error as error:
        print(error)


async def _serve() -> None:
    from lissom.rpc.member import Member
    from lissom.rpc.server import Server, Settings

    distributed = cluster.import_dask()
    cluster.silence_dask()
    import_extra("dask", "pool").config.set(_SETTINGS)
    async with contextlib.AsyncExitStack() as stack:
        scheduler = await stack.enter_async_context(
            distributed.Scheduler(
                host="127.0.0.1",
                port=0,
                protocol="tcp",
                dashboard=False,
                dashboard_address="127.0.0.1:0",
            )
        )
        server = Server(Settings(secrets.token_urlsafe(), port=0))
        stack.callback(server.stop)
        member = Member(server, scheduler.address, KEY)
        running = asyncio.create_task(
            member.run(lambda _news: print(scheduler.address, flush=True), delay=0)
        )

        def stop() -> None:
            loop.remove_reader(sys.stdin)
            running.cancel()

        loop = asyncio.get_running_loop()
        loop.add_reader(sys.stdin, stop)
        with contextlib.suppress(asyncio.CancelledError):
            await running
