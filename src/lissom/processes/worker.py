"""Calls functions in a child process, so that a crash or a hang there costs only that call."""

import contextlib
import math
import pickle
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable, Mapping
from multiprocessing.connection import Connection
from typing import IO, Any

from lissom.errors import Error
from lissom.garbage import rare_collections
from lissom.processes.child import Child, ChildError, import_function

_START_SECONDS = 60
_EXIT_SECONDS = 10
_WATCH_SECONDS = 0.1
_LONGEST_POLL_SECONDS = 3600


class ChildCrashError(ChildError):
    """The process ended during a call."""


class ChildTimeoutError(ChildError):
    """A call passed its time limit, and its process was killed."""


class WorkerClosedError(Error):
    """The worker was closed before the call ended."""


class Worker:
    """A child that starts with the first call, and again after a failure. Options are `Child`'s."""

    def __init__(self, log: IO[bytes] | int = subprocess.DEVNULL, **options: Any) -> None:
        self._options = {"log": log, **options}
        self._child: Child | None = None
        self._lock, self._is_closed = threading.Lock(), False

    def call(
        self,
        function: str,
        *arguments: object,
        timeout: float = math.inf,
        watch: Callable[[int], None] | None = None,
    ) -> Any:
        """Calls `function`, given as `module.name`. What it raises comes back as a `ChildError`.

        The `timeout` counts from when the child has imported the function. While the call runs,
        `watch` is called with the child's process id ten times a second.
        """
        with self._lock:
            self.require_open()
            if self._child is None or not self._child.is_running:
                self._child = Child(f"{__name__}.serve", **self._options)
            child = self._child
        try:
            is_timed = timeout < math.inf
            child.connection.send((function, pickle.dumps(arguments), is_timed))
            reply = _receive(child, max(timeout, _START_SECONDS), watch)
            is_value, value = reply or _receive(child, timeout, watch)
        except (EOFError, OSError):
            child.wait(_EXIT_SECONDS)
            child.stop()
            self.require_open()
            cause = child.failure or "exit status 0"
            raise ChildCrashError(f"its process ended with {cause}") from None
        except BaseException:
            child.stop()
            raise
        if not is_value:
            raise ChildError(value)
        return value

    def require_open(self) -> None:
        if self._is_closed:
            raise WorkerClosedError("the worker process was closed")

    def close(self, grace: float = 0) -> None:
        """Any thread may call this, even during a call. `grace` is as for `Child.stop`."""
        with self._lock:
            self._is_closed = True
        if self._child:
            self._child.stop(grace)


def call_in_child(
    function: str,
    *arguments: object,
    environment: Mapping[str, str] | None = None,
    timeout: float = math.inf,
    watch: Callable[[int], None] | None = None,
) -> Any:
    """`Worker.call` in a process of its own. A crash's message has the last line of its output."""
    with tempfile.TemporaryFile() as log:
        worker = Worker(log, variables=environment)
        try:
            return worker.call(function, *arguments, timeout=timeout, watch=watch)
        except ChildCrashError as error:
            log.seek(0)
            last_line = log.read().decode(errors="replace").splitlines()[-1:]
            raise ChildCrashError(": ".join([str(error), *last_line])) from None
        finally:
            worker.close(grace=timeout)  # so that its exit handlers run


def _receive(child: Child, timeout: float, watch: Callable[[int], None] | None) -> Any:
    deadline = time.monotonic() + timeout
    step = _WATCH_SECONDS if watch else _LONGEST_POLL_SECONDS
    if watch or timeout < math.inf:
        while not child.connection.poll(min(step, deadline - time.monotonic())):
            if time.monotonic() >= deadline:
                raise ChildTimeoutError(f"it did not end within {timeout:g} s")
            if watch:
                watch(child.pid)
    return child.connection.recv()


def serve(parent: Connection) -> None:
    with contextlib.suppress(EOFError):
        for name, pickled, is_timed in iter(parent.recv, None):
            try:
                with rare_collections():  # Both may import much.
                    function, arguments = import_function(name), pickle.loads(pickled)
                if is_timed:
                    parent.send(None)  # starts the clock
                parent.send((True, function(*arguments)))
            except Exception as error:
                parent.send((False, describe_error(error)))


def describe_error(error: Exception) -> str:
    if isinstance(error, ModuleNotFoundError):
        return f"this needs the package {error.name!r}, which is not installed"
    return str(error) if isinstance(error, Error) else f"{type(error).__name__}: {error}"
