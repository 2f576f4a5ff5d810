"""A pool on loopback, inside this process, with this machine as its one device."""

import asyncio
import contextlib
import secrets
import threading
from concurrent.futures import Future

from lissom.rpc.member import Member, import_dask
from lissom.rpc.server import Server, Settings

KEY = "local"


class LocalPool:
    def __init__(self) -> None:
        self._started: Future[str] = Future()
        self._stopped: Future[None] = Future()
        self._thread = threading.Thread(target=self._main, name="lissom-pool", daemon=True)
        self._thread.start()
        self.address = self._started.result()

    def close(self) -> None:
        self._stopped.set_result(None)
        self._thread.join()

    def _main(self) -> None:
        try:
            asyncio.run(self._serve())
        except Exception as error:
            if self._started.done():
                raise
            self._started.set_exception(error)

    async def _serve(self) -> None:
        async with contextlib.AsyncExitStack() as stack:
            scheduler = await stack.enter_async_context(
                import_dask().Scheduler(
                    host="127.0.0.1", port=0, dashboard=False, dashboard_address="127.0.0.1:0"
                )
            )
            server = Server(Settings(secrets.token_urlsafe(), port=0))
            stack.callback(server.stop)

            def report(_news: str) -> None:
                if not self._started.done():
                    self._started.set_result(scheduler.address)

            member = asyncio.create_task(Member(server, scheduler.address, KEY).run(report))
            stop = asyncio.wrap_future(self._stopped)
            await asyncio.wait([member, stop], return_when=asyncio.FIRST_COMPLETED)
            member.cancel()
            with contextlib.suppress(asyncio.CancelledError):
                await member
