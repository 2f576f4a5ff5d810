"""A local pool's throwaway TLS credentials, and how the other processes of its user get them.

The pool's process hands them out on an abstract Unix socket, where the kernel tells each end who
the other is. So they are in no command line, environment or lasting file.
"""

import asyncio
import json
import os
import socket
import struct
from dataclasses import asdict, dataclass, field
from typing import Any, ClassVar, Self

from lissom.rpc.errors import RemoteError, import_extra

_PEER = struct.Struct("iII")
"""Linux's `struct ucred`: a process, its user and its group."""
_TIMEOUT_SECONDS = 10


@dataclass(frozen=True)
class Credentials:
    """A self-signed certificate and its key, in PEM. They serve for every role in the pool."""

    certificate: str
    key: str = field(repr=False)

    HOST: ClassVar[str] = "dask-internal"
    """The name in the certificates that Dask makes."""

    @classmethod
    def generate(cls) -> Self:
        import_extra("cryptography", "pool")
        security = import_extra("distributed", "pool").Security.temporary()
        return cls(security.tls_client_cert, security.tls_client_key)

    @classmethod
    def fetch(cls, scheduler: str) -> Self | None:
        """The credentials of a local pool that this user started, or None for any other pool."""
        with socket.socket(socket.AF_UNIX) as connection:
            connection.settimeout(_TIMEOUT_SECONDS)
            try:
                connection.connect(_socket_name(scheduler))
            except OSError:
                return None
            if not _is_same_user(connection):
                return None
            try:
                with connection.makefile("rb") as stream:
                    return cls(**json.load(stream))
            except (OSError, ValueError):
                raise RemoteError(f"cannot reach the pool at {scheduler}: no answer") from None

    async def share(self, scheduler: str) -> asyncio.Server:
        """Serves the credentials to `fetch`, until the returned server is closed."""

        def answer(_reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
            if _is_same_user(writer.get_extra_info("socket")):
                writer.write(json.dumps(asdict(self)).encode())
            writer.close()

        return await asyncio.start_unix_server(answer, _socket_name(scheduler))

    def for_dask(self) -> Any:
        fields = {"tls_ca_file": self.certificate}
        for role in ("client", "scheduler", "worker"):
            fields |= {f"tls_{role}_cert": self.certificate, f"tls_{role}_key": self.key}
        return import_extra("distributed", "pool").Security(require_encryption=True, **fields)

    def for_grpc(self) -> tuple[bytes, bytes]:
        return self.certificate.encode(), self.key.encode()


def _socket_name(scheduler: str) -> str:
    address = scheduler.replace("://localhost:", "://127.0.0.1:")
    return f"\0lissom-pool {address}"


def _is_same_user(connection: socket.socket) -> bool:
    peer = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _PEER.size)
    return bool(_PEER.unpack(peer)[1] == os.geteuid())
