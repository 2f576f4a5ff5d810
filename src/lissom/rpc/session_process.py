"""A session's process. It ends when its socket does, whatever its kernels are doing."""

import contextlib
import json
import os
import resource
import socket
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.connection import Connection
from pathlib import Path

from lissom.rpc import errors, messages
from lissom.rpc.messages import Message
from lissom.rpc.operations import Operations
from lissom.rpc.store import Store
from lissom.runtime.cpus import describe_host

_MAX_CONCURRENT_CALLS = 64


class _RequestHandler:
    def __init__(self, connection: socket.socket, store: Store) -> None:
        self._connection, self._limit = connection, store.max_upload_bytes
        self._operations = Operations(store)
        self._threads = ThreadPoolExecutor(_MAX_CONCURRENT_CALLS)
        self._sending = threading.Lock()

    def serve(self) -> None:
        stream = self._connection.makefile("rb")
        try:
            while self._start(messages.read(stream, self._limit)):
                pass
        except Exception as error:  # fatal, since the start of the next message is unknown
            self.send(None, Message(errors.describe(error)))

    def send(self, number: int | None, message: Message) -> None:
        pieces = message.serialize(number=number)
        with self._sending:
            for chunk in messages.chunks(pieces):
                self._connection.sendall(chunk)

    def _start(self, request: Message | None) -> bool:
        if request is None:
            return False
        number = request.header.get("number")
        try:
            if work := self._operations.prepare(request):
                self._threads.submit(self._reply, number, work)
        except Exception as error:
            self.send(number, Message(errors.describe(error)))
        return True

    def _reply(self, number: int | None, work: Callable[[], Message]) -> None:
        try:
            self.send(number, work())
        except Exception as error:
            self.send(number, Message(errors.describe(error)))


def main(parent: Connection, folder: str, limits_text: str) -> None:
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # a core dump would keep the device busy
    limits = json.loads(limits_text)
    store = Store(Path(folder), limits["max_upload_bytes"], limits["max_stored_bytes"])
    handler = _RequestHandler(socket.socket(fileno=parent.fileno()), store)
    with contextlib.suppress(OSError):
        handler.send(0, Message(describe_host() | limits))
        handler.serve()
    os._exit(0)
