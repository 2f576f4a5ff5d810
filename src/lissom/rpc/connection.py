"""The client's end of a session's stream. Any number of threads may wait for replies."""

import io
import itertools
import os
import queue
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from typing import Any

from lissom.errors import Error
from lissom.forks import OwningProcess
from lissom.rpc import messages, transport
from lissom.rpc.credentials import Credentials
from lissom.rpc.errors import (
    RemoteError,
    SessionCrashError,
    SessionTimeError,
    StatusError,
    rebuild,
    require_owner,
)
from lissom.rpc.messages import Message
from lissom.rpc.streams import CallOptions, open_stream
from lissom.runtime.paths import PathLike

_TIMEOUT_SECONDS = 5
_GREETING_SECONDS = 30
_GREETING = 0
"""The number of the reply that the server sends unasked."""


class _ChunkReader(io.RawIOBase):
    def __init__(self, chunks: Iterator[bytes]) -> None:
        self._chunks, self._rest = chunks, memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        self._rest = self._rest or memoryview(next(self._chunks, b""))
        count = min(len(buffer), len(self._rest))
        buffer[:count], self._rest = self._rest[:count], self._rest[count:]
        return count


class Connection:
    def __init__(
        self, address: str, token: str, tls: bool | PathLike | Credentials, seconds: float | None
    ) -> None:
        self._address, self._owner = address, OwningProcess()
        self._outgoing: queue.SimpleQueue[Sequence[memoryview] | None] = queue.SimpleQueue()
        self._numbers = itertools.count(_GREETING + 1)
        self._lock = threading.RLock()  # a finaliser may close the session at any point
        greeting: Future[Message] = Future()
        self._pending = {_GREETING: greeting}
        self._end_error: Error | None = None
        self._was_greeted, self._has_tls = False, bool(tls)

        self._stream = open_stream(self._options(token, tls, seconds), self._chunks())
        self._receiver = threading.Thread(target=self._receive, name="lissom-rpc", daemon=True)
        self._receiver.start()
        try:
            self.greeting = greeting.result(_GREETING_SECONDS).header
        except BaseException as error:
            self._stream.cancel()
            self.close()
            if isinstance(error, TimeoutError):
                raise RemoteError(f"the server at {address} does not answer") from None
            raise

    @property
    def is_open(self) -> bool:
        return self._end_error is None and self._owner.is_current

    def ask(self, message: Message) -> Message:
        """Waits for the reply. Raises its error, or the one that ended the session."""
        require_owner(self._owner, f"the session with {self._address}")
        number = next(self._numbers)
        reply: Future[Message] = Future()
        pieces = message.serialize(number=number)
        messages.check_size(sum(map(len, pieces)), self.greeting["max_upload_bytes"])
        with self._lock:
            if self._end_error is not None:
                raise type(self._end_error)(*self._end_error.args)
            self._pending[number] = reply
        self._outgoing.put(pieces)
        del pieces
        return reply.result()

    def tell(self, operation: str, handle: int) -> None:
        """Sends a request that has no reply. A finaliser may call this."""
        if self.is_open:
            self._outgoing.put(Message({"operation": operation, "handle": handle}).serialize())

    def close(self) -> None:
        """Waits until the server has ended the session, so that the device is free."""
        if not self._owner.is_current:
            return
        self._finish(RemoteError(f"the session with {self._address} is closed"))
        if threading.current_thread() is not self._receiver:
            self._receiver.join(_TIMEOUT_SECONDS)
        self._stream.cancel()

    def _options(
        self, token: str, tls: bool | PathLike | Credentials, seconds: float | None
    ) -> CallOptions:
        metadata: list[tuple[str, str | bytes]] = [(transport.TOKEN_KEY, os.fsencode(token))]
        metadata += [(transport.SECONDS_KEY, repr(seconds))] if seconds else []
        name = tls.HOST if isinstance(tls, Credentials) else self._address
        options: list[tuple[str, int | str]] = [
            *transport.keepalive(_TIMEOUT_SECONDS),
            ("grpc.enable_http_proxy", 0),
            ("grpc.enable_retries", 0),
            # Or a server that has just come back would still count as down.
            ("grpc.use_local_subchannel_pool", 1),
            ("grpc.min_reconnect_backoff_ms", 1000 * _TIMEOUT_SECONDS),
            ("grpc.default_authority", name),  # what the server's certificate must hold
        ]
        if isinstance(tls, Credentials):
            trusted: bool | bytes = tls.certificate.encode()
        else:
            trusted = transport.read_pem(tls) if tls and tls is not True else bool(tls)
        return CallOptions(transport.channel_target(self._address), options, metadata, trusted)

    def _chunks(self) -> Iterator[bytes]:
        while (pieces := self._outgoing.get()) is not None:
            yield from messages.chunks(pieces)
            del pieces  # a call keeps no reference to its inputs

    def _receive(self) -> None:
        end: Error = RemoteError(f"the server at {self._address} ended the session")
        try:
            stream = io.BufferedReader(_ChunkReader(self._stream.incoming()))
            while self._deliver(messages.read(stream)):
                self._was_greeted = True
        except StatusError as error:
            end = self._explain(*error.args)
        except Error as error:
            end = error
        finally:
            self._finish(end)
            self._stream.close()

    def _deliver(self, message: Message | None) -> bool:
        if message is None:
            return False
        header = message.header
        error = rebuild(header["error"], header["message"]) if "error" in header else None
        if error is not None and header["number"] is None:
            raise error
        with self._lock:
            reply = self._pending.pop(header["number"], None)
        if reply is not None:
            reply.set_result(message) if error is None else reply.set_exception(error)
        return True

    def _finish(self, error: Error) -> None:
        with self._lock:
            self._end_error = end = self._end_error or error
            pending, self._pending = self._pending, {}
        self._outgoing.put(None)
        for reply in pending.values():
            reply.set_exception(type(end)(*end.args))

    def _explain(self, code: str, details: str) -> RemoteError:
        server = f"the server at {self._address}"
        match code:
            case "ABORTED":
                return SessionCrashError(f"the session on {self._address} {details}")
            case "DEADLINE_EXCEEDED":
                return SessionTimeError(f"the session on {self._address} {details}")
            case "UNAUTHENTICATED" | "RESOURCE_EXHAUSTED" | "INVALID_ARGUMENT":
                return RemoteError(f"{server} refused the session: {details}")
            case "UNIMPLEMENTED":
                return RemoteError(f"{server} does not speak {transport.SERVICE}")
        if self._was_greeted:
            return RemoteError(f"lost {server}: {details}")
        hint = "with TLS and a certificate for this name" if self._has_tls else "without TLS"
        return RemoteError(f"cannot reach {server}. Is it running, {hint}? {details}")
