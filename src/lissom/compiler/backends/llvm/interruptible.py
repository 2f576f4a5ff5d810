"""Keeps LLVM's long runs in a child process, since nothing can interrupt them in this one."""

from contextlib import closing, suppress
from typing import Any

from lissom.compiler.backends.llvm import toolchain
from lissom.compiler.backends.llvm.link import MachineCode
from lissom.compiler.backends.llvm.toolchain import Job
from lissom.processes import child
from lissom.processes.pool import ForkedError, ProcessPool

_LARGE_IR = 512 << 10
"""Python handles signals between LLVM's phases. At this length, each usually takes 0.3 s."""


def machine_code(job: Job) -> MachineCode:
    code: MachineCode = _run("machine_code", job)
    return code


def assembly(job: Job) -> str:
    return str(_run("assembly", job))


def _run(function: str, job: Job) -> Any:
    if len(job.ir) > _LARGE_IR and not child.is_child():
        name = f"{toolchain.__name__}.{function}"
        pool = ProcessPool(1, "lissom-llvm", skip_init=True)
        # Where no child can run, as in an embedded interpreter, the work is done here.
        with closing(pool), suppress(child.ChildError, ForkedError):
            return pool.submit(lambda worker: worker.call(name, job)).result()
    return getattr(toolchain, function)(job)
