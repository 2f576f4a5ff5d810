"""Keeps LLVM's long runs in a child process, since nothing can interrupt them in this one."""

from contextlib import closing, suppress
from typing import Any

from lissom.compiler.backends.llvm import toolchain
from lissom.compiler.backends.llvm.link import MachineCode
from lissom.compiler.backends.llvm.toolchain import Job
from lissom.processes import child
from lissom.processes.worker import Worker

_LARGE_IR = 1 << 20
"""Python handles signals between LLVM's phases. At this length, each takes about half a second."""


def machine_code(job: Job) -> MachineCode:
    code: MachineCode = _run("machine_code", job)
    return code


def assembly(job: Job) -> str:
    return str(_run("assembly", job))


def _run(function: str, job: Job) -> Any:
    if len(job.ir) > _LARGE_IR and not child.is_child():
        # Where no child can run, as in an embedded interpreter, the work is done here.
        with closing(Worker(skip_init=True)) as worker, suppress(child.ChildError):
            return worker.call(f"{toolchain.__name__}.{function}", job)
    return getattr(toolchain, function)(job)
