"""The compiler's stages, in order."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import partial

from lissom.compiler.codegen.target import Target
from lissom.compiler.codegen.workers import Workers
from lissom.compiler.emit.bytecode import Emitter
from lissom.compiler.emit.kernels import KernelTable, PreparedKernel, Scheduler, join_code
from lissom.compiler.graph.control import Fused
from lissom.compiler.graph.ir import Module
from lissom.compiler.graph.rewrite import rewrite
from lissom.compiler.graph.verify import verify
from lissom.compiler.passes.fold import FOLD
from lissom.compiler.passes.fuse import fuse
from lissom.compiler.passes.hoist_checks import hoist_checks
from lissom.compiler.passes.layout import LAYOUT
from lissom.compiler.passes.pack import PACK
from lissom.compiler.passes.shape_arithmetic import SHAPE_ARITHMETIC
from lissom.compiler.passes.simplify import SIMPLIFY
from lissom.compiler.passes.winograd import WINOGRAD
from lissom.compiler.schedule.rules import default_schedule
from lissom.runtime.program import Program

_CLEAN_UP = (*SIMPLIFY, *FOLD, *SHAPE_ARITHMETIC)

GRAPH_STAGES: dict[str, Callable[[Module], Module]] = {
    "import": lambda module: module,
    "simplify": lambda module: rewrite(module, _CLEAN_UP),
    "layout": lambda module: rewrite(module, (*_CLEAN_UP, *LAYOUT)),
    "pack": lambda module: rewrite(module, (*_CLEAN_UP, *WINOGRAD, *PACK)),
    "hoist": hoist_checks,
    "fuse": fuse,
}


def run_passes(module: Module, until: str = "fuse", *, fusion: bool = True) -> Module:
    stages = GRAPH_STAGES | {"fuse": partial(fuse, across_labels=fusion)}
    for name, stage in stages.items():
        module = stage(module)
        verify(module)
        if name == until:
            break
    return module


def prepare_kernels(fused: Module, table: KernelTable) -> Iterator[PreparedKernel]:
    """Each distinct kernel, as soon as it is ready for LLVM."""
    seen = set()
    for function in fused.functions:
        for node in function.body.walk():
            if isinstance(node.op, Fused) and (kernel := table.call(node).kernel) not in seen:
                seen.add(kernel)
                yield kernel


def compile_module(
    module: Module,
    targets: Sequence[Target],
    scheduler: Scheduler = default_schedule,
    *,
    fusion: bool = True,
) -> Program:
    fused = run_passes(module, fusion=fusion)
    table = KernelTable(targets, scheduler)
    with Workers() as workers:
        built = {
            kernel: [workers.submit(version.job) for version in kernel.versions]
            for kernel in prepare_kernels(fused, table)
        }
        emitter = Emitter(fused, table)
        functions = tuple(map(emitter.function, fused.functions))
        builds = tuple(
            join_code(target, (futures[number].result() for futures in built.values()))
            for number, target in enumerate(targets)
        )
    return Program(
        functions,
        tuple(emitter.constants),
        tuple(kernel.entry for kernel in built),
        tuple(emitter.sites),
        builds,
        module.layouts,
        module.classes,
    )
