"""A server on loopback for local tuning, since a bad kernel may crash the process that runs it."""

import contextlib
import secrets
import sys
from collections.abc import Iterator
from pathlib import Path

from lissom.rpc.config import Config
from lissom.rpc.server import Server, Settings
from lissom.rpc.store import Store
from lissom.runtime.paths import cache_folder


@contextlib.contextmanager
def private_server() -> Iterator[Config]:
    # One folder for all tuners, so that the next one clears up after one that was killed.
    folder = Path(cache_folder(), "tuning")
    settings = Settings(
        secrets.token_urlsafe(),
        port=0,
        folder=folder,
        max_upload_bytes=sys.maxsize,
        max_stored_bytes=sys.maxsize,
    )
    server = Server(settings)
    try:
        yield Config(f"{settings.host}:{server.port}", token=settings.token, tls=False)
    finally:
        server.stop()
        Store(folder, 0, 0).sweep()
