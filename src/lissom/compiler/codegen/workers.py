"""Compiles kernels in the background, on every core, while the caller prepares the next ones.

llvmlite lets one thread of a process into LLVM at a time, so one thread works here, and others
drive child processes. A child takes a moment to start, so only a backlog calls for one.
"""

from __future__ import annotations

import contextlib
import os
import pickle
import queue
import subprocess
import sys
import threading
from collections.abc import Callable
from concurrent.futures import Future
from types import TracebackType
from typing import Self

from lissom.compiler.codegen import backend, cache
from lissom.compiler.codegen.backend import Job
from lissom.compiler.codegen.link import Code

_BACKLOG_PER_CHILD = 3
_MAX_CHILDREN = 3
"""More would outrun the one thread that prepares kernels, and each takes about 100 MB."""
_SERVE = (
    "import pickle, sys; sys.path[:] = pickle.load(sys.stdin.buffer); "
    f"from {backend.__name__} import serve; serve()"
)


class Workers:
    def __init__(self) -> None:
        self._jobs: queue.SimpleQueue[tuple[Job, Future[Code]] | None] = queue.SimpleQueue()
        self._threads: list[threading.Thread] = []
        self._futures: list[Future[Code]] = []
        self._limit = min(len(os.sched_getaffinity(0)), 1 + _MAX_CHILDREN)

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None
    ) -> None:
        for future in self._futures:
            future.cancel()
        for _thread in self._threads:
            self._jobs.put(None)
        for thread in self._threads:
            thread.join()

    def submit(self, job: Job) -> Future[Code]:
        future: Future[Code] = Future()
        if code := cache.read(job):
            future.set_result(code)
            return future
        self._futures.append(future)
        self._jobs.put((job, future))
        running = len(self._threads)
        if running < self._limit and self._jobs.qsize() >= running * _BACKLOG_PER_CHILD:
            work = self._drive_child if running else lambda: self._work(backend.machine_code)
            self._threads.append(threading.Thread(target=work, name="lissom-compile"))
            self._threads[-1].start()
        return future

    def _work(self, build: Callable[[Job], Code]) -> None:
        while (item := self._jobs.get()) is not None:
            job, future = item
            if future.set_running_or_notify_cancel():
                try:
                    code = build(job)
                    cache.write(job, code)
                    future.set_result(code)
                except Exception as error:
                    future.set_exception(error)

    def _drive_child(self) -> None:
        # Where no child can run, as in an embedded interpreter, the first thread does the work.
        with (
            contextlib.suppress(OSError),
            subprocess.Popen(
                [sys.executable or "", "-P", "-c", _SERVE],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
            ) as child,
        ):
            requests, replies = child.stdin, child.stdout
            assert requests is not None
            assert replies is not None
            pickle.dump(sys.path, requests)

            def build(job: Job) -> Code:
                try:
                    pickle.dump(job, requests)
                    requests.flush()
                    code: Code = pickle.load(replies)
                except (OSError, EOFError, pickle.UnpicklingError):
                    return backend.machine_code(job)
                return code

            self._work(build)
