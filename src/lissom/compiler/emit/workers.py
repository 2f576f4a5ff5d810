"""Compiles the kernels that the cache lacks, in this process and in a worker on each other core.

All take jobs from one queue, the longest first. A worker takes none until it has imported the
compiler, so no compilation waits for one to start. This module itself does not import the compiler,
so that the workers and their parent can do that at the same time.
"""

from __future__ import annotations

import contextlib
import gc
import importlib
import itertools
import queue
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Self

from lissom import _core, forks
from lissom.cache import keys
from lissom.errors import CompileError
from lissom.garbage import rare_collections
from lissom.processes.child import ONE_BLAS_THREAD
from lissom.processes.pool import ProcessPool
from lissom.processes.worker import Worker
from lissom.reporting import progress

if TYPE_CHECKING:
    from lissom.compiler.backends.backend import CompiledKernel
    from lissom.compiler.emit.jobs import KernelJob
    from lissom.compiler.graph.ir import Module

_MAX_WORKERS = 15
"""Each takes about 100 MB."""
_EARLY_WORKERS = 3
_LARGE_FILE_BYTES, _LARGE_MODULE_NODES = 256 << 10, 100
"""Such a model probably has work for them."""
_WORKER_IMPORTS = ("lissom.compiler.emit.jobs", "lissom.compiler.backends.platform")
_SECONDS_PER_WORKER = 0.3
"""A worker takes about this long to start, so with less work than that it would come too late."""
_POLL_SECONDS = 0.2


class KernelCompiler:
    """A context manager, whose exit kills the workers."""

    def __init__(self) -> None:
        self._owner = forks.OwningProcess()
        size = min(_core.usable_cpus() - 1, _MAX_WORKERS)
        self._pool = ProcessPool(size, "lissom-compile", variables=ONE_BLAS_THREAD, skip_init=True)
        self._started = 0
        self._waiting: queue.SimpleQueue[KernelJob | None] = queue.SimpleQueue()
        self._finished: queue.SimpleQueue[tuple[KernelJob, CompiledKernel | None]] = (
            queue.SimpleQueue()
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def expect_file(self, nbytes: int) -> None:
        """For a large model, a few workers start while it is being read."""
        if nbytes >= _LARGE_FILE_BYTES:
            self._start(_EARLY_WORKERS)

    def expect_module(self, module: Module) -> None:
        """For a large module, they start while the passes find its kernels."""
        if next(itertools.islice(module.walk(), _LARGE_MODULE_NODES, None), None):
            self._start(_EARLY_WORKERS)

    def compile(self, jobs: Sequence[KernelJob]) -> dict[KernelJob, CompiledKernel]:
        kernels = {job: kernel for job in jobs if (kernel := job.cached())}
        missing = [job for job in jobs if job not in kernels]
        progress.report("compiling kernels", len(kernels), len(jobs))
        for job, kernel in self._compile_all(missing):
            kernels[job] = kernel
            progress.report("compiling kernels", len(kernels), len(jobs))
        return kernels

    def close(self) -> None:
        if self._owner.is_current:
            for _ in range(self._started):
                self._waiting.put(None)
            self._pool.close()
            self._pool.join()

    def _compile_all(self, jobs: Sequence[KernelJob]) -> Iterator[tuple[KernelJob, CompiledKernel]]:
        shared = sorted((x for x in jobs if x.key), key=lambda job: -job.estimated_seconds)
        for job in shared:
            self._waiting.put(job)
        seconds = sum(job.estimated_seconds for job in shared)
        self._start(min(int(seconds / _SECONDS_PER_WORKER), len(shared) - 1))
        yield from ((job, job.compile()) for job in jobs if not job.key)
        for _ in shared:
            job, kernel = self._next()
            yield job, kernel or job.compile()

    def _next(self) -> tuple[KernelJob, CompiledKernel | None]:
        """A job that a worker has done, or else one for this process to do."""
        while self._owner.is_current:
            with contextlib.suppress(queue.Empty):
                return self._finished.get_nowait()
            with contextlib.suppress(queue.Empty):
                job = self._waiting.get_nowait()
                assert job is not None
                return job, None
            with contextlib.suppress(queue.Empty):
                return self._finished.get(timeout=_POLL_SECONDS)
        raise CompileError("this process was forked during the compilation: compile again")

    def _start(self, count: int) -> None:
        while self._started < min(count, len(self._pool.workers)):
            self._started += 1
            self._pool.submit(self._drive)

    def _drive(self, worker: Worker) -> None:
        """Feeds one worker until it fails. An embedded interpreter, for one, can start none."""
        # If Lissom has been upgraded since this process imported it, the worker has other code.
        if worker.call(f"{__name__}.prepare_worker") != keys.source_digest():
            return
        for job in iter(self._waiting.get, None):
            kernel = None
            try:
                kernel = worker.call(f"{__name__}.compile_job", job)
            finally:
                # The caller repeats a job that failed, and so gets the error with its traceback.
                self._finished.put((job, kernel))


def prepare_worker() -> bytes:
    with rare_collections():
        for name in _WORKER_IMPORTS:
            importlib.import_module(name)
    gc.freeze()
    return keys.source_digest()


@rare_collections()
def compile_job(job: KernelJob) -> CompiledKernel:
    return job.compile()
