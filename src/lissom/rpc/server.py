"""The server: it admits clients, and passes each one's bytes to and from a process of its own.

It parses nothing that a client sends, and runs no kernel, so no session can bring it down.
"""

import contextlib
import json
import math
import os
import socket
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from lissom.errors import Error
from lissom.processes.child import ONE_BLAS_THREAD, Child
from lissom.rpc import transport
from lissom.rpc.admission import Admission
from lissom.rpc.errors import StatusError
from lissom.rpc.messages import CHUNK_BYTES
from lissom.rpc.store import Store
from lissom.runtime.paths import cache_folder

_TIMEOUT_SECONDS = 10
_THREADS_FOR_REFUSALS = 8
_MAX_SECONDS = 1e9


@dataclass(frozen=True)
class Settings:
    token: str = field(repr=False)
    host: str = "127.0.0.1"
    port: int = transport.DEFAULT_PORT
    tls: tuple[bytes, bytes] | None = field(default=None, repr=False)
    """A certificate chain and its key, in PEM."""
    lease_tls: tuple[bytes, bytes] | None = field(default=None, repr=False)
    """The same for a local pool, whose clients then get a port of their own."""
    insecure: bool = False
    folder: Path = field(default_factory=lambda: Path(cache_folder(), "uploads"))
    max_upload_bytes: int = 4_000_000_000
    max_stored_bytes: int = 16_000_000_000
    max_sessions: int = 16
    session_seconds: float = 3600


class Server:
    def __init__(self, settings: Settings) -> None:
        self.settings, self._grpc = settings, transport.import_grpc()
        if not (settings.tls or settings.insecure or transport.is_loopback(settings.host)):
            raise Error(
                f"refusing to serve on {settings.host} without TLS, since whoever reads the token "
                "can run code here: give --tls-cert and --tls-key, or --insecure"
            )
        self.admission = Admission(os.fsencode(settings.token), settings.max_sessions)
        self._store = Store(settings.folder, settings.max_upload_bytes, settings.max_stored_bytes)
        self._store.sweep()
        handlers = {transport.METHOD: self._grpc.stream_stream_rpc_method_handler(self._session)}
        self._threads = ThreadPoolExecutor(settings.max_sessions + _THREADS_FOR_REFUSALS)
        self._server = self._grpc.server(
            self._threads,
            [self._grpc.method_handlers_generic_handler(transport.SERVICE, handlers)],
            options=[*transport.keepalive(_TIMEOUT_SECONDS), ("grpc.so_reuseport", 0)],
        )
        self.port = self._bind(settings.port, settings.tls)
        self.lease_port = self._bind(0, settings.lease_tls) if settings.lease_tls else self.port
        self._server.start()

    def stop(self) -> None:
        """Ends all sessions."""
        self._server.stop(None).wait()
        self._threads.shutdown()

    def _bind(self, port: int, tls: tuple[bytes, bytes] | None) -> int:
        """Listens on each of the host's addresses that is available, and needs at least one."""
        bound = 0
        for ip in transport.resolve(self.settings.host):
            address = transport.join_address(ip, bound or port)
            with contextlib.suppress(RuntimeError):
                if tls is None:
                    bound = self._server.add_insecure_port(address)
                else:
                    chain, key = tls
                    credentials = self._grpc.ssl_server_credentials([(key, chain)])
                    bound = self._server.add_secure_port(address, credentials)
        if not bound:
            address = transport.join_address(self.settings.host, port)
            causes = "the port is taken, or the host is not this machine's"
            causes += ", or the key is not the certificate's" if tls else ""
            raise Error(f"cannot listen on {address}: {causes}")
        return bound

    def _session(self, requests: Iterator[bytes], context: Any) -> Iterator[bytes]:
        metadata = dict(context.invocation_metadata())
        try:
            with self.admission.session(metadata.get(transport.TOKEN_KEY, b"")):
                seconds = self._seconds(metadata.get(transport.SECONDS_KEY, "inf"))
                with contextlib.closing(_SessionProcess(self._store, seconds)) as process:
                    if context.add_callback(process.kill):
                        yield from process.relay(requests)
            if process.failure:
                raise process.failure
        except StatusError as error:
            code, details = error.args
            context.abort(self._grpc.StatusCode[code], details)

    def _seconds(self, requested: str) -> float:
        with contextlib.suppress(ValueError):
            if 0 < float(requested) <= math.inf:
                return min(float(requested), self.settings.session_seconds, _MAX_SECONDS)
        raise StatusError("INVALID_ARGUMENT", f"{requested!r:.60} is not a time limit")


class _SessionProcess:
    def __init__(self, store: Store, seconds: float) -> None:
        self.failure: StatusError | None = None
        self._store, self._was_killed = store, False
        limits = {
            "seconds": seconds,
            "max_upload_bytes": store.max_upload_bytes,
            "max_stored_bytes": store.max_stored_bytes,
        }
        self._child = Child(
            "lissom.rpc.session_process.main",
            str(store.folder),
            json.dumps(limits),
            variables=ONE_BLAS_THREAD | {transport.TOKEN_VARIABLE: None},
        )
        # The client's bytes pass as they are, and neither end unpickles anything.
        with self._child.connection as connection:
            self._socket = socket.socket(fileno=os.dup(connection.fileno()))
        late = StatusError("DEADLINE_EXCEEDED", f"passed its time limit of {seconds:g} s")
        self._timer = threading.Timer(seconds, self.kill, [late])
        self._timer.daemon = True
        self._timer.start()

    def relay(self, requests: Iterator[bytes]) -> Iterator[bytes]:
        threading.Thread(target=self._feed, args=[requests], daemon=True).start()
        with contextlib.suppress(ConnectionError):
            while chunk := self._socket.recv(CHUNK_BYTES):
                yield chunk
        self._child.wait()
        if self._child.failure and not self._was_killed:
            self.failure = StatusError("ABORTED", f"crashed: {self._child.failure}")

    def kill(self, failure: StatusError | None = None) -> None:
        if self._child.is_running and not self._was_killed:
            self.failure, self._was_killed = failure, True
            self._child.kill()

    def close(self) -> None:
        self._timer.cancel()
        self.kill()
        self._child.wait()
        self._socket.close()
        with contextlib.suppress(OSError, Error):
            self._store.sweep()

    def _feed(self, requests: Iterator[bytes]) -> None:
        with contextlib.suppress(transport.import_grpc().RpcError):
            for chunk in requests:
                try:
                    self._socket.sendall(chunk)
                except OSError:
                    return  # the process has died, and `relay` says how
        self.kill()
