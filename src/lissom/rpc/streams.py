"""A session's gRPC call, made in this process or, where a fork could break that, in a helper."""

import contextlib
import os
import subprocess
import sys
import threading
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from lissom.rpc import transport
from lissom.rpc.errors import require_extra

_WATCH_SECONDS = 1
_HELPER = (
    "import signal, sys; signal.signal(signal.SIGINT, signal.SIG_IGN); "  # Ctrl-C is for the caller
    f"sys.path[:] = sys.argv[2:]; from {__name__} import relay; relay(int(sys.argv[1]))"
)


class StreamError(Exception):
    """Its arguments are the name of a gRPC status, and the details."""


@dataclass(frozen=True)
class Call:
    target: str
    options: Sequence[tuple[str, int | str]]
    metadata: Sequence[tuple[str, str | bytes]] = field(repr=False)
    tls: bool | bytes
    """The authority to trust, in PEM, or True for the usual ones."""


def open_stream(call: Call, outgoing: Iterator[bytes]) -> "DirectStream | RelayedStream":
    owner = transport.claim_grpc()
    return (DirectStream if owner and owner.is_current else RelayedStream)(call, outgoing)


class DirectStream:
    def __init__(self, call: Call, outgoing: Iterator[bytes]) -> None:
        self._grpc = grpc = transport.import_grpc()
        if call.tls:
            credentials = grpc.ssl_channel_credentials(None if call.tls is True else call.tls)
            self._channel = grpc.secure_channel(call.target, credentials, call.options)
        else:
            self._channel = grpc.insecure_channel(call.target, call.options)
        method = self._channel.stream_stream(f"/{transport.SERVICE}/{transport.METHOD}")
        self._call = method(outgoing, metadata=call.metadata)

    def incoming(self) -> Iterator[bytes]:
        try:
            yield from self._call
        except self._grpc.RpcError as error:
            raise StreamError(error.code().name, error.details()) from None

    def cancel(self) -> None:
        """From any thread."""
        self._call.cancel()

    def close(self) -> None:
        """From the thread that reads `incoming`."""
        self._channel.close()


class RelayedStream:
    """A `DirectStream` in a helper process. None marks the end of the chunks in each direction."""

    def __init__(self, call: Call, outgoing: Iterator[bytes]) -> None:
        from multiprocessing.connection import Pipe  # few programs need it, and it is slow to load

        require_extra("grpc", "rpc")
        self._pipe, theirs = Pipe()
        with theirs:
            self._helper = subprocess.Popen(
                [sys.executable, "-P", "-c", _HELPER, str(theirs.fileno()), *sys.path],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},
            )
        threading.Thread(target=self._send, args=[call, outgoing], daemon=True).start()

    def incoming(self) -> Iterator[bytes]:
        try:
            while isinstance(item := self._pipe.recv(), bytes):
                yield item
        except (EOFError, OSError):
            item = StreamError("UNAVAILABLE", "the process that relays the session has ended")
        if item is not None:
            raise item

    def cancel(self) -> None:
        self._helper.kill()

    def close(self) -> None:
        self._helper.kill()
        self._helper.wait()

    def _send(self, call: Call, outgoing: Iterator[bytes]) -> None:
        with contextlib.suppress(OSError):  # the helper has ended, and `incoming` says so
            self._pipe.send(call)
            for chunk in outgoing:
                self._pipe.send(chunk)
            self._pipe.send(None)


def relay(descriptor: int) -> None:
    """The helper's side. It ends with the call, or with its parent."""
    from multiprocessing.connection import Connection

    pipe, parent = Connection(descriptor), os.getppid()

    def outgoing() -> Iterator[bytes]:
        with contextlib.suppress(EOFError, OSError):
            yield from iter(pipe.recv, None)

    def forward() -> None:
        with contextlib.suppress(EOFError, OSError):
            try:
                for chunk in DirectStream(pipe.recv(), outgoing()).incoming():
                    pipe.send(chunk)
                pipe.send(None)
            except StreamError as error:
                pipe.send(error)

    thread = threading.Thread(target=forward)
    thread.start()
    while thread.is_alive() and os.getppid() == parent:
        thread.join(_WATCH_SECONDS)
    os._exit(0)
