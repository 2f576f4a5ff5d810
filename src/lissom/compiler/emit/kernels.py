"""Finds the distinct kernels of a module, and the job that compiles each."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from lissom.compiler import sym
from lissom.compiler.backends.backend import AnyBackend, CompiledKernel, Scheduler
from lissom.compiler.backends.platform import Platform
from lissom.compiler.emit.jobs import KernelJob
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

    kernel: CompiledKernel
    sizes: Shape
    more_results: int = 0
    """How many of what the kernel takes as workspaces are its results."""

    @property
    def arguments(self) -> Shape:
        return (*self.sizes, *map(self._in_graph, self.kernel.launch_sizes))

    @property
    def workspace_bytes(self) -> list[Dim]:
        return [*map(self._in_graph, self.kernel.workspace_bytes[self.more_results :])]

    def _in_graph(self, dim: Dim) -> Dim:
        return sym.substitute(dim, dict(zip(self.kernel.sizes, self.sizes, strict=True)))


class KernelTable:
    """The job for each fused node of a module. Equal kernels share one."""

    def __init__(
        self,
        module: Module,
        platform: Platform,
        scheduler: Scheduler | None = None,
        *,
        shares: bool = False,
    ) -> None:
        """With `shares`, kernels that differ only in offsets, scalars or trip counts become one."""
        self.module, self.platform, self._scheduler = module, platform, scheduler
        self._jobs: dict[tuple[KernelSource, int], KernelJob] = {}
        nodes = fused_nodes(module)
        sources = kernel_sources(nodes, platform, shares=shares)
        self._uses = {node: (self._job(node, sources[node][0]), sources[node][1]) for node in nodes}

    @property
    def jobs(self) -> list[KernelJob]:
        return list(self._jobs.values())

    def calls(self, kernels: Mapping[KernelJob, CompiledKernel]) -> dict[Node, KernelCall]:
        return {
            node: KernelCall(kernels[job], sizes, len(node.outputs) - 1)
            for node, (job, sizes) in self._uses.items()
        }

    def new_job(self, source: KernelSource, device: int, name: str) -> KernelJob:
        name = f"{name}_{len(self._jobs)}"
        return kernel_job(self.platform.backends[device], source, name, self._scheduler)

    def _job(self, fused: Node, source: KernelSource) -> KernelJob:
        assert isinstance(fused.op, Fused)
        if (job := self._jobs.get(key := (source, fused.op.device))) is None:
            job = self._jobs[key] = self.new_job(*key, _name(fused))
        return job


def fused_nodes(module: Module) -> list[Node]:
    return [node for node in module.walk() if isinstance(node.op, Fused)]


def kernel_job(
    backend: AnyBackend, source: KernelSource, name: str, scheduler: Scheduler | None
) -> KernelJob:
    if scheduler is None:
        return KernelJob(name, backend, source, (None,) * len(backend.targets))
    prepared = backend.prepare(backend.define(source))
    schedules = (scheduler(backend, prepared, target) for target in backend.targets)
    return KernelJob(name, backend, source, tuple(x.trace if x else None for x in schedules))


def _name(fused: Node) -> str:
    """A kernel's name, from its most important operators."""
    ops = [node.op for node in fused.blocks[0].nodes if isinstance(node.op, TensorOp)]
    heavy = [op for op in ops if op.access in (Access.CONTRACTION, Access.WINDOW)]
    working = [op for op in ops if op.access not in (Access.VIEW, Access.INDEXED)] or ops
    names = (op.name.removeprefix("packed_").replace("_", "") for op in heavy + working)
    return "_".join(list(dict.fromkeys(names))[:_NAME_PARTS])
