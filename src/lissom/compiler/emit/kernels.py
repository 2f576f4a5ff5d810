"""Builds each distinct kernel of a module once."""

from __future__ import annotations

from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass

from lissom.compiler import sym
from lissom.compiler.codegen.backend import Job
from lissom.compiler.codegen.kernel import ENTRY, kernel_module
from lissom.compiler.codegen.link import ALIGNMENT, Code
from lissom.compiler.codegen.target import Target
from lissom.compiler.graph.ir import Node
from lissom.compiler.graph.op import Access, TensorOp
from lissom.compiler.loop.lower import lower
from lissom.compiler.loop.schedule import Schedule
from lissom.compiler.loop.stage import Definition
from lissom.compiler.loop.statements import Procedure
from lissom.compiler.schedule.define import KernelSource
from lissom.compiler.schedule.machine import Machine
from lissom.compiler.schedule.rules import default_schedule
from lissom.compiler.sym import Dim, Symbol
from lissom.runtime.program import Kernel

Scheduler = Callable[[Definition, Machine], Schedule]

_NAME_PARTS = 4


@dataclass(frozen=True, eq=False)
class PreparedKernel:
    """A kernel that is ready for LLVM."""

    index: int
    name: str
    schedule: Schedule
    procedure: Procedure
    job: Job
    failures: tuple[str, ...]


@dataclass(frozen=True)
class KernelCall:
    """One use of a kernel, in the graph's symbols."""

    kernel: PreparedKernel
    sizes: tuple[Symbol, ...]

    @property
    def workspace_bytes(self) -> list[Dim]:
        buffers = self.kernel.procedure.workspaces
        return [self._in_graph(buffer.shape[0]) * buffer.dtype.itemsize for buffer in buffers]

    def _in_graph(self, dim: Dim) -> Dim:
        return sym.substitute(dim, dict(zip(self.kernel.procedure.sizes, self.sizes, strict=True)))


class KernelTable:
    def __init__(self, target: Target, scheduler: Scheduler = default_schedule) -> None:
        self.target, self._scheduler = target, scheduler
        self._kernels: dict[KernelSource, PreparedKernel] = {}
        self._calls: dict[Node, KernelCall] = {}

    def call(self, fused: Node) -> KernelCall:
        if fused not in self._calls:
            source, sizes = KernelSource.of(fused)
            if source not in self._kernels:
                self._kernels[source] = self._prepare(source, _name(fused))
            self._calls[fused] = KernelCall(self._kernels[source], sizes)
        return self._calls[fused]

    def _prepare(self, source: KernelSource, name: str) -> PreparedKernel:
        target, index = self.target, len(self._kernels)
        schedule = self._scheduler(source.define(), target.machine)
        procedure = lower(schedule)
        module = kernel_module(procedure, target)
        job = Job(module.text, ENTRY, target.triple, target.cpu)
        return PreparedKernel(index, f"{name}_{index}", schedule, procedure, job, module.failures)


def _name(fused: Node) -> str:
    """The operators that say most about the kernel, in their order."""
    ops = [node.op for node in fused.blocks[0].nodes if isinstance(node.op, TensorOp)]
    heavy = [op for op in ops if op.access in (Access.CONTRACTION, Access.WINDOW)]
    working = [op for op in ops if op.access not in (Access.VIEW, Access.INDEXED)] or ops
    names = (op.name.removeprefix("packed_").replace("_", "") for op in heavy + working)
    return "_".join(list(dict.fromkeys(names))[:_NAME_PARTS])


def join_code(built: dict[PreparedKernel, Future[Code]]) -> tuple[tuple[Kernel, ...], bytes]:
    """The kernels, in the order of their indices, as one image."""
    image = bytearray()
    kernels = []
    for kernel, future in built.items():
        code, procedure = future.result(), kernel.procedure
        image += bytes(-len(image) % ALIGNMENT)
        counts = (len(procedure.inputs), 1 + len(procedure.workspaces), len(procedure.sizes))
        kernels.append(Kernel(kernel.name, len(image) + code.entry, *counts, kernel.failures))
        image += code.image
    return tuple(kernels), bytes(image)
