"""The one way to start a child process: a new interpreter, with a connection to its parent."""

import contextlib
import ctypes
import importlib
import math
import os
import queue
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Mapping
from multiprocessing.connection import Connection, Pipe
from typing import IO, Any

from lissom import forks
from lissom.errors import Error

ONE_BLAS_THREAD = {"OPENBLAS_NUM_THREADS": "1"}
"""Variables for a child that multiplies no matrices, so that NumPy starts no threads there."""

_EMPTY_PACKAGE = (
    "import importlib.util; "
    "sys.modules['lissom'] = importlib.util.module_from_spec(importlib.util.find_spec('lissom')); "
)
_PR_SET_PDEATHSIG = 1
_own_pid: set[int] = set()
_spawn_lock = forks.barrier()
"""A process forked during a spawn would hold pipes open whose end the spawner waits for."""


class ChildError(Error):
    """A child process could not start, or a call in it failed."""


class Child:
    """Runs `function(connection, *arguments)`, where `function` is given as `module.name`.

    The child has this process's `sys.path`, gets no Ctrl-C, and is killed when this process ends.
    The processes that it starts are killed when it ends.

    Args:
        variables: Changes to the environment. None removes a variable.
        log: Takes the child's output and errors. By default only errors are shown.
        skip_init: Skip `lissom/__init__.py`, which imports NumPy and doubles the time to start.
    """

    def __init__(
        self,
        function: str,
        *arguments: str,
        variables: Mapping[str, str | None] | None = None,
        log: IO[bytes] | int | None = None,
        skip_init: bool = False,
    ) -> None:
        self._owner, self._ended = forks.OwningProcess(), threading.Event()
        environment = {**os.environ, **(variables or {})}
        started: queue.SimpleQueue[Exception | None] = queue.SimpleQueue()

        def spawn(descriptor: int) -> subprocess.Popen[bytes]:
            program = (
                "import sys; sys.path[:] = sys.argv[1:]; "
                f"{_EMPTY_PACKAGE if skip_init else ''}from {__name__} import main; "
                f"main({os.getpid()}, {descriptor}, {function!a}, {arguments!a})"
            )
            return subprocess.Popen(
                [sys.executable or "", "-P", "-c", program, *map(str, sys.path)],
                stdin=subprocess.DEVNULL,
                stdout=log or subprocess.DEVNULL,
                stderr=log,
                pass_fds=[descriptor],
                env={name: value for name, value in environment.items() if value is not None},
                start_new_session=True,
            )

        def supervise() -> None:
            try:
                with _spawn_lock:
                    self.connection, theirs = Pipe()
                    with theirs:
                        self._process = spawn(theirs.fileno())
            except Exception as error:
                started.put(error)
                return
            started.put(None)
            self._process.wait()
            with contextlib.suppress(OSError):
                os.killpg(self._process.pid, signal.SIGKILL)
            self._ended.set()

        # Linux takes the thread that spawns for the parent, so that one must outlive the child.
        threading.Thread(target=supervise, name="lissom-child", daemon=True).start()
        if error := started.get():
            raise ChildError(f"cannot start a Python process: {error}")
        self.pid = self._process.pid

    @property
    def is_running(self) -> bool:
        return not self._ended.is_set()

    @property
    def failure(self) -> str | None:
        """The signal that ended the child, or its exit status unless that is 0."""
        if not (status := self._process.returncode):
            return None
        return signal.strsignal(-status) if status < 0 else f"exit status {status}"

    def wait(self, timeout: float = math.inf) -> None:
        """It sleeps, where `Popen.wait` would poll and disturb a measurement."""
        self._ended.wait(min(timeout, threading.TIMEOUT_MAX))

    def kill(self) -> None:
        if self._owner.is_current:
            self._process.kill()

    def stop(self, grace: float = 0) -> None:
        """Kills the child and waits for it. In a process forked from its parent, does nothing.

        With `grace`, it first sends None, and allows the child that many seconds to exit.
        """
        if not (self._owner.is_current and self.is_running):
            return
        try:
            if grace:
                with contextlib.suppress(OSError):
                    self.connection.send(None)
                self.wait(grace)
        finally:
            self.kill()
            self.wait()


def is_child() -> bool:
    """Whether this process is a `Child`, which its parent can kill at any moment."""
    return os.getpid() in _own_pid


def main(parent: int, descriptor: int, function: str, arguments: tuple[str, ...]) -> None:
    _own_pid.add(os.getpid())
    set_parent_death_signal(signal.SIGKILL)
    if os.getppid() == parent:  # or else the parent died while this process started
        os.set_inheritable(descriptor, False)
        import_function(function)(Connection(descriptor), *arguments)


def set_parent_death_signal(number: int) -> None:
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(number))


def import_function(name: str) -> Callable[..., Any]:
    module, _, attribute = name.rpartition(".")
    function: Callable[..., Any] = getattr(importlib.import_module(module), attribute)
    return function
