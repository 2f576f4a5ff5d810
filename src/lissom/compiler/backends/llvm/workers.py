"""Compiles kernels in the background, on every core, while the caller prepares the next ones.

llvmlite lets one thread of a process into LLVM at a time, so one thread works here, and others
drive child processes. A child takes a moment to start, so only a backlog or a large kernel calls
for one. Nothing can interrupt LLVM in this process, but a child can be killed.
"""

from __future__ import annotations

import contextlib
import os
import queue
import signal
import subprocess
import sys
import threading
from concurrent.futures import Future, wait
from multiprocessing.connection import Connection, Pipe
from types import TracebackType
from typing import Any, Self, TypeAlias

from lissom import _core, forks
from lissom.compiler.backends.llvm import cache, driver
from lissom.compiler.backends.llvm.driver import Job
from lissom.compiler.backends.llvm.link import MachineCode
from lissom.errors import CompileError

_Request: TypeAlias = tuple[str, Job]
"""The name of one of `driver`'s functions, and its argument."""

_BACKLOG_PER_CHILD = 3
_MAX_THREADS = 4
"""More would outrun the one thread that prepares kernels, and each child takes about 100 MB."""
_LARGE_IR = 256 << 10
"""LLVM usually takes 0.15 s for this many characters, and up to 0.6 s."""
_SERVE = (
    "import importlib.util as u, sys; sys.path[:] = sys.argv[2:]; "
    # The package's own module would import NumPy and the runtime, which doubles the start.
    "sys.modules['lissom'] = u.module_from_spec(u.find_spec('lissom')); "
    f"from {driver.__name__} import serve; serve(int(sys.argv[1]))"
)
_spawn_lock = forks.barrier()
"""A process forked during a spawn would hold pipes open whose end the spawner waits for."""


class _Future(Future[Any]):
    def __init__(self) -> None:
        super().__init__()
        self._pid = os.getpid()

    def result(self, timeout: float | None = None) -> Any:
        """A signal handler can fork while the main thread compiles, and return in the child."""
        while self._pid == os.getpid():
            if wait([self], 0.2).done:
                return super().result()
        raise CompileError("this process was forked during the compilation: compile again")


class Workers:
    def __init__(self) -> None:
        self._requests: queue.SimpleQueue[tuple[_Request, Future[Any]] | None] = queue.SimpleQueue()
        self._threads: list[threading.Thread] = []
        self._children: list[subprocess.Popen[bytes]] = []
        self._is_closed = False
        self._limit = min(_core.usable_cpus(), _MAX_THREADS)

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None
    ) -> None:
        for _thread in self._threads:
            self._requests.put(None)
        with _spawn_lock:
            self._is_closed = True
        for child in self._children:
            child.kill()
        for child in self._children:
            child.wait()
        # After Ctrl-C, a small kernel that is being compiled here may finish in the background.
        if error is None:
            for thread in self._threads:
                thread.join()

    def submit(self, job: Job) -> Future[MachineCode]:
        if (code := cache.read(job)) is None:
            return self._request("machine_code", job)
        future: Future[MachineCode] = Future()
        future.set_result(code)
        return future

    def assembly(self, job: Job) -> str:
        return str(self._request("assembly", job).result())

    def _request(self, function: str, job: Job) -> Future[Any]:
        future = _Future()
        self._requests.put(((function, job), future))
        running = len(self._threads)
        if running < self._limit and self._requests.qsize() >= running * _BACKLOG_PER_CHILD:
            arguments = (0 if running else _LARGE_IR,)
            thread = threading.Thread(target=self._work, name="lissom-compile", args=arguments)
            self._threads.append(thread)
            thread.start()
        return future

    def _work(self, largest_here: int) -> None:
        # Children inherit the mask. Ctrl-C is for the main thread, which then kills them.
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
        child: Connection | None = None
        while (item := self._requests.get()) is not None and not self._is_closed:
            (function, job), future = item
            try:
                result = None
                if len(job.ir) > largest_here:
                    # Where no child can run, as in an embedded interpreter, the work is done here.
                    with contextlib.suppress(OSError, EOFError):
                        child = child or self._spawn()
                        child.send((function, job))
                        result = child.recv()
                if self._is_closed:
                    return
                result = result or getattr(driver, function)(job)
                if isinstance(result, MachineCode):
                    cache.write(job, result)
                future.set_result(result)
            except Exception as error:
                future.set_exception(error)

    def _spawn(self) -> Connection:
        with _spawn_lock:
            ours, theirs = Pipe()
            with theirs:
                if not self._is_closed:
                    end, quiet = theirs.fileno(), subprocess.DEVNULL
                    command = [
                        sys.executable or "",
                        "-P",
                        "-c",
                        _SERVE,
                        str(end),
                        *map(str, sys.path),
                    ]
                    self._children.append(
                        subprocess.Popen(
                            command, stdin=quiet, stdout=quiet, stderr=quiet, pass_fds=[end]
                        )
                    )
        return ours
