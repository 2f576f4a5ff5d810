"""A session's gRPC call, made in this process or, where a fork could break that, in a child."""

import contextlib
import os
import threading
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from multiprocessing.connection import Connection

from lissom.processes.child import ONE_BLAS_THREAD, Child
from lissom.rpc import transport
from lissom.rpc.errors import StatusError, require_extra


@dataclass(frozen=True)
class CallOptions:
    target: str
    options: Sequence[tuple[str, int | str]]
    metadata: Sequence[tuple[str, str | bytes]] = field(repr=False)
    tls: bool | bytes
    """The authority to trust, in PEM, or True for the usual ones."""


def open_stream(call: CallOptions, outgoing: Iterator[bytes]) -> "DirectStream | RelayedStream":
    owner = transport.claim_grpc()
    return (DirectStream if owner and owner.is_current else RelayedStream)(call, outgoing)


class DirectStream:
    def __init__(self, call: CallOptions, outgoing: Iterator[bytes]) -> None:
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
            raise StatusError(error.code().name, error.details()) from None

    def cancel(self) -> None:
        """Any thread may call this."""
        self._call.cancel()

    def close(self) -> None:
        """Only the thread that reads `incoming` may call this."""
        self._channel.close()


class RelayedStream:
    """A `DirectStream` in a child process. None marks the end of the chunks in each direction."""

    def __init__(self, call: CallOptions, outgoing: Iterator[bytes]) -> None:
        require_extra("grpc", "rpc")
        self._relay = Child(f"{__name__}.relay", variables=ONE_BLAS_THREAD)
        self._pipe = self._relay.connection
        threading.Thread(target=self._send, args=[call, outgoing], daemon=True).start()

    def incoming(self) -> Iterator[bytes]:
        try:
            while isinstance(item := self._pipe.recv(), bytes):
                yield item
        except (EOFError, OSError):
            item = StatusError("UNAVAILABLE", "the process that relays the session has ended")
        if item is not None:
            raise item

    def cancel(self) -> None:
        self._relay.kill()

    def close(self) -> None:
        self._relay.stop()

    def _send(self, call: CallOptions, outgoing: Iterator[bytes]) -> None:
        with contextlib.suppress(OSError):  # the child has ended, and `incoming` says so
            self._pipe.send(call)
            for chunk in outgoing:
                self._pipe.send(chunk)
            self._pipe.send(None)


def relay(pipe: Connection) -> None:
    """The child's side of a `RelayedStream`. It ends with the call."""

    def outgoing() -> Iterator[bytes]:
        with contextlib.suppress(EOFError, OSError):
            yield from iter(pipe.recv, None)

    with contextlib.suppress(EOFError, OSError):
        try:
            for chunk in DirectStream(pipe.recv(), outgoing()).incoming():
                pipe.send(chunk)
            pipe.send(None)
        except StatusError as error:
            pipe.send(error)
    os._exit(0)
