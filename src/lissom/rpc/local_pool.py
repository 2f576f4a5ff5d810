"""A pool on loopback, with this machine as its one device.

It has a process of its own, so that Dask's settings, threads and logs stay out of the caller's. The
process ends with the caller, however that ends.
"""

import asyncio
import contextlib
import os
import secrets
import subprocess
import sys

from lissom.errors import Error
from lissom.rpc import cluster
from lissom.rpc.credentials import Credentials
from lissom.rpc.errors import RemoteError
from lissom.rpc.owner import Owner

KEY = "local"

_WATCH_SECONDS = 1


class LocalPool:
    def __init__(self) -> None:
        self._owner = Owner()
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
            if not self.address.startswith("tls://"):
                raise RemoteError(f"cannot start a local pool: {self.address or 'it crashed'}")
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        if not self._owner.is_current:
            return
        try:
            # Not the end of input alone: a forked child may hold the pipe open.
            self._process.communicate("\n", cluster.PATIENCE_SECONDS)
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.communicate()


def main() -> None:
    try:
        asyncio.run(_serve())
    except (Error, OSError) as error:
        print(error)


async def _serve() -> None:
    caller, credentials = os.getppid(), Credentials.generate()

    from lissom.rpc import nodes
    from lissom.rpc.member import Member
    from lissom.rpc.server import Server, Settings

    cluster.silence_dask()
    nodes.configure()
    async with contextlib.AsyncExitStack() as stack:
        scheduler = await stack.enter_async_context(
            nodes.Scheduler(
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
        member = Member(server, scheduler.address, KEY, credentials=credentials)
        running = asyncio.create_task(
            member.run(lambda _news: print(scheduler.address, flush=True), delay=0)
        )

        def stop() -> None:
            if loop.remove_reader(sys.stdin):
                running.cancel()

        loop = asyncio.get_running_loop()
        loop.add_reader(sys.stdin, stop)
        while not running.done():
            await asyncio.wait([running], timeout=_WATCH_SECONDS)
            if os.getppid() != caller:  # it has died, and a forked child holds the pipe open
                stop()
        with contextlib.suppress(asyncio.CancelledError):
            await running
