"""Where trials run. It is always in a session's process, which a bad kernel may take down."""

from __future__ import annotations

import contextlib
import secrets
import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

from lissom.rpc.config import Config, as_config
from lissom.rpc.errors import require_extra
from lissom.rpc.pool import Pool
from lissom.rpc.server import Server, Settings
from lissom.rpc.store import Store
from lissom.runtime.paths import cache_folder

Remote: TypeAlias = Config | str | Mapping[str, Any] | None


@dataclass(frozen=True)
class Devices:
    config: Config
    is_local: bool = False

    @property
    def is_shared(self) -> bool:
        return self.config.key is not None

    def count(self) -> int:
        if not isinstance(pool := self.config.pool, Pool):
            return 1
        return max(sum(x["key"] == self.config.key for x in pool.summary()["devices"]), 1)


@contextlib.contextmanager
def open_devices(remote: Remote) -> Iterator[Devices]:
    require_extra("grpc", "tune")
    with contextlib.ExitStack() as stack:
        if remote is None:
            yield Devices(stack.enter_context(_private_server()), is_local=True)
            return
        yield Devices(as_config(remote)._with_pool(stack))


@contextlib.contextmanager
def _private_server() -> Iterator[Config]:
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
