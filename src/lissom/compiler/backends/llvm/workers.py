"""Compiles kernels in the background, on several cores, while the caller prepares the next ones.

llvmlite lets one thread of a process into LLVM at a time, so one thread works here, and others
drive child processes. A child takes a moment to start, so only a backlog or a large kernel calls
for one. Nothing can interrupt LLVM in this process, but a child can be killed.
"""

import contextlib
from collections.abc import Iterator
from concurrent.futures import Future
from typing import Any

from lissom import _core
from lissom.compiler.backends.llvm import cache, toolchain
from lissom.compiler.backends.llvm.link import MachineCode
from lissom.compiler.backends.llvm.toolchain import Job
from lissom.errors import CompileError
from lissom.processes.child import ChildError
from lissom.processes.pool import ForkedError, ProcessPool
from lissom.processes.worker import Worker

_BACKLOG_PER_CHILD = 3
_MAX_WORKERS = 4
"""More would outrun the one thread that prepares kernels, and each child takes about 100 MB."""
_LARGE_IR = 256 << 10
"""LLVM usually takes 0.15 s for this many characters, and up to 0.6 s."""


@contextlib.contextmanager
def open_pool() -> Iterator[ProcessPool]:
    size = min(_core.usable_cpus(), _MAX_WORKERS)
    pool = ProcessPool(size, "lissom-compile", backlog=_BACKLOG_PER_CHILD, skip_init=True)
    try:
        yield pool
    except ForkedError:
        raise CompileError(
            "this process was forked during the compilation: compile again"
        ) from None
    finally:
        pool.close()
    pool.join()  # but after Ctrl-C, a small kernel may finish compiling in the background


def machine_code(pool: ProcessPool, job: Job) -> Future[MachineCode]:
    def compile_and_cache(worker: Worker) -> MachineCode:
        code: MachineCode = _run("machine_code", job, pool, worker)
        cache.write(job, code)
        return code

    if (cached := cache.read(job)) is None:
        return pool.submit(compile_and_cache)
    future: Future[MachineCode] = Future()
    future.set_result(cached)
    return future


def assembly(job: Job) -> str:
    with open_pool() as pool:
        return str(pool.submit(lambda worker: _run("assembly", job, pool, worker)).result())


def _run(function: str, job: Job, pool: ProcessPool, worker: Worker) -> Any:
    """Calls one of `toolchain`'s functions, in the worker's process or in this one."""
    is_for_this_process = worker is pool.workers[0] and len(job.ir) <= _LARGE_IR
    if not is_for_this_process and not worker.has_crashed:
        # Where no child can run, as in an embedded interpreter, the work is done here.
        with contextlib.suppress(ChildError):
            return worker.call(f"{toolchain.__name__}.{function}", job)
    return getattr(toolchain, function)(job)
