"""Runs LLVM on a kernel's IR, in the compiler's process or in a worker."""

from __future__ import annotations

import functools
from dataclasses import dataclass
from typing import Any

from lissom import forks
from lissom.compiler.backends.llvm.link import MachineCode, link

_llvm_lock = forks.barrier()
"""A fork waits until LLVM is idle, so that the child inherits none of its locks."""
with _llvm_lock:  # the import already calls LLVM
    from llvmlite import binding as llvm


@dataclass(frozen=True)
class Job:
    ir: str
    entry: str
    triple: str
    cpu: str
    features: str


def host_cpu_name() -> str:
    with _llvm_lock:
        return str(llvm.get_host_cpu_name())


def machine_code(job: Job) -> MachineCode:
    with _llvm_lock:
        return link(_machine_for(job).emit_object(_optimized(job)), job.entry)


def assembly(job: Job) -> str:
    with _llvm_lock:
        return str(_machine_for(job).emit_assembly(_optimized(job)))


def _machine_for(job: Job) -> Any:
    return _target_machine(job.triple, job.cpu, job.features)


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


def _optimized(job: Job) -> Any:
    machine = _machine_for(job)
    # A context of its own keeps one kernel's constants and names from outliving it.
    header = f'target triple = "{job.triple}"\ntarget datalayout = "{machine.target_data}"\n'
    module = llvm.parse_assembly(header + job.ir, llvm.create_context())
    module.verify()
    _simplify(module, machine)
    return module


def _simplify(module: Any, machine: Any) -> None:
    """Moves small buffers into registers, and puts instructions in the form that selection expects.

    The schedule has already placed every vector, and inlined and unrolled what it wants. The writer
    has removed repeated and loop-invariant computations.
    """
    passes = llvm.create_new_module_pass_manager()
    try:
        passes.add_sroa_pass()
        passes.add_simplify_cfg_pass()
        passes.add_instruction_combine_pass()
        passes.add_simplify_cfg_pass()
        passes.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options()))
    finally:
        # llvmlite 0.50 never frees a pass manager: an empty inherited method hides this one.
        llvm.NewPassManager._dispose(passes)
        passes.detach()
