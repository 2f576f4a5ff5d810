"""Runs LLVM on a kernel's IR, in this process or for a parent process."""

from __future__ import annotations

import contextlib
import functools
import pickle
import signal
import sys
from dataclasses import dataclass
from typing import Any

from llvmlite import binding as llvm

from lissom.compiler.codegen.link import Code, link


@dataclass(frozen=True)
class Job:
    """With this package's and LLVM's versions, everything that a kernel's code depends on."""

    ir: str
    entry: str
    triple: str
    cpu: str
    features: str


def llvm_version() -> str:
    return ".".join(map(str, llvm.llvm_version_info))


def machine_code(job: Job) -> Code:
    machine, module = _optimized(job)
    return link(machine.emit_object(module), job.entry)


def assembly(job: Job) -> str:
    machine, module = _optimized(job)
    return str(machine.emit_assembly(module))


@functools.cache
def _target_machine(triple: str, cpu: str, features: str) -> Any:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    target = llvm.Target.from_triple(triple)
    # Under RISC-V's other conventions, a kernel would not preserve its caller's floats.
    abi = "lp64d" if triple.startswith("riscv64") else ""
    return target.create_target_machine(
        cpu=cpu, features=features, opt=3, reloc="pic", codemodel="small", abiname=abi
    )


def _optimized(job: Job) -> tuple[Any, Any]:
    machine = _target_machine(job.triple, job.cpu, job.features)
    # A context of its own keeps one kernel's constants and names from outliving it.
    header = f'target triple = "{job.triple}"\ntarget datalayout = "{machine.target_data}"\n'
    module = llvm.parse_assembly(header + job.ir, llvm.create_context())
    module.verify()
    # The schedule has already placed every vector and unrolled what it wants.
    options = llvm.create_pipeline_tuning_options(speed_level=2)
    options.loop_vectorization = options.slp_vectorization = False
    options.loop_unrolling = options.loop_interleaving = False
    builder = llvm.create_pass_builder(machine, options)
    builder.getModulePassManager().run(module, builder)
    return machine, module


def serve() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent handles it, and closes the pipe.
    with contextlib.suppress(EOFError):
        while True:
            pickle.dump(machine_code(pickle.load(sys.stdin.buffer)), sys.stdout.buffer)
            sys.stdout.buffer.flush()
