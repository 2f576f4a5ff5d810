"""Generates each distinct kernel of a module once, with the back end of its device."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from lissom.compiler import sym
from lissom.compiler.backends.backend import (
    AnyBackend,
    GeneratedKernel,
    Scheduler,
    default_scheduler,
)
from lissom.compiler.backends.platform import Platform
from lissom.compiler.emit.sources import kernel_sources
from lissom.compiler.graph.control import Fused
from lissom.compiler.graph.ir import Module, Node
from lissom.compiler.graph.op import Access, TensorOp
from lissom.compiler.kernels.source import KernelSource
from lissom.compiler.sym import Dim, Shape

_NAME_PARTS = 4


@dataclass(frozen=True)
class KernelCall:
    """One use of a kernel, in the graph's symbols."""

    kernel: GeneratedKernel
    sizes: Shape

    @property
    def arguments(self) -> Shape:
        return (*self.sizes, *map(self._in_graph, self.kernel.launch_sizes))

    @property
    def workspace_bytes(self) -> list[Dim]:
        buffers = self.kernel.workspaces
        return [self._in_graph(buffer.shape[0]) * buffer.dtype.itemsize for buffer in buffers]

    def _in_graph(self, dim: Dim) -> Dim:
        return sym.substitute(dim, dict(zip(self.kernel.definition.sizes, self.sizes, strict=True)))


class KernelTable:
    def __init__(
        self, platform: Platform, scheduler: Scheduler = default_scheduler, *, shares: bool = False
    ) -> None:
        """With `shares`, kernels that differ only in offsets or scalars become one."""
        self.platform, self._scheduler, self._shares = platform, scheduler, shares
        self._sources: dict[Node, tuple[KernelSource, Shape]] = {}
        self._kernels: dict[tuple[KernelSource, int], GeneratedKernel] = {}
        self._calls: dict[Node, KernelCall] = {}

    def call(self, fused: Node) -> KernelCall:
        if fused not in self._calls:
            assert isinstance(fused.op, Fused)
            source, sizes = self._sources[fused]
            if (key := (source, fused.op.device)) not in self._kernels:
                self._kernels[key] = self.generate(*key, _name(fused))
            self._calls[fused] = KernelCall(self._kernels[key], sizes)
        return self._calls[fused]

    def kernels_of(self, fused: Module) -> Iterator[GeneratedKernel]:
        """Each distinct kernel, as soon as it has been generated."""
        seen, nodes = set(), fused_nodes(fused)
        self._sources |= kernel_sources(nodes, self.platform, shares=self._shares)
        for node in nodes:
            if (kernel := self.call(node).kernel) not in seen:
                seen.add(kernel)
                yield kernel

    def generate(self, source: KernelSource, device: int, name: str) -> GeneratedKernel:
        name = f"{name}_{len(self._kernels)}"
        return generate_kernel(self.platform.backends[device], source, name, self._scheduler)


def fused_nodes(module: Module) -> list[Node]:
    return [node for node in module.walk() if isinstance(node.op, Fused)]


def generate_kernel(
    backend: AnyBackend, source: KernelSource, name: str, scheduler: Scheduler
) -> GeneratedKernel:
    definition = backend.define(source)
    prepared = backend.prepare(definition)
    schedules = [scheduler(backend, prepared, target) for target in backend.targets]
    kernel: GeneratedKernel = backend.generate(name, definition, schedules)
    return kernel


def _name(fused: Node) -> str:
    """A kernel's name, from its most important operators."""
    ops = [node.op for node in fused.blocks[0].nodes if isinstance(node.op, TensorOp)]
    heavy = [op for op in ops if op.access in (Access.CONTRACTION, Access.WINDOW)]
    working = [op for op in ops if op.access not in (Access.VIEW, Access.INDEXED)] or ops
    names = (op.name.removeprefix("packed_").replace("_", "") for op in heavy + working)
    return "_".join(list(dict.fromkeys(names))[:_NAME_PARTS])
