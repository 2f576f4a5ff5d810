"""Builds each distinct kernel of a module once, for each target."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass

from lissom.compiler import sym
from lissom.compiler.backends.cpu.codegen import ENTRY, kernel_module
from lissom.compiler.backends.cpu.schedule.few_rows import with_few_rows_form
from lissom.compiler.backends.cpu.schedule.rules import default_schedule
from lissom.compiler.backends.cpu.target import Target
from lissom.compiler.backends.gpu import gpu_schedule, stage_for_gpu
from lissom.compiler.backends.llvm.driver import Job
from lissom.compiler.backends.llvm.link import Code
from lissom.compiler.backends.llvm.relocations import ALIGNMENTS
from lissom.compiler.backends.opencl.kernel import obstacle
from lissom.compiler.backends.opencl.target import GpuTarget
from lissom.compiler.backends.platform import AnyTarget, Platform
from lissom.compiler.emit.gpu_kernels import GpuKernel
from lissom.compiler.graph.control import Fused
from lissom.compiler.graph.ir import Node
from lissom.compiler.graph.op import Access, TensorOp
from lissom.compiler.kernels.source import KernelSource
from lissom.compiler.loop.lower import lower
from lissom.compiler.loop.scalar import Buffer, Call, walk
from lissom.compiler.loop.schedule import Schedule
from lissom.compiler.loop.stage import Definition
from lissom.compiler.loop.statements import Procedure
from lissom.compiler.sym import Dim, Shape, Symbol
from lissom.runtime.device import HOST
from lissom.runtime.program import Build, Kernel

Scheduler = Callable[[Definition, AnyTarget], Schedule]

_NAME_PARTS = 4


@dataclass(frozen=True)
class Version:
    """A kernel for one target, ready for LLVM."""

    schedule: Schedule
    procedure: Procedure
    job: Job
    features: tuple[str, ...]


@dataclass(frozen=True, eq=False)
class PreparedKernel:
    """Its versions take the same arguments and fail alike, so that one bytecode calls them all."""

    name: str
    versions: tuple[Version, ...]
    failures: tuple[str, ...]

    @property
    def definition(self) -> Definition:
        return self.versions[0].schedule.definition

    @property
    def workspaces(self) -> tuple[Buffer, ...]:
        return self.versions[0].procedure.workspaces

    @property
    def entry(self) -> Kernel:
        inputs, sizes = self.definition.inputs, self.definition.sizes
        return Kernel(self.name, len(inputs), 1 + len(self.workspaces), len(sizes), self.failures)


AnyKernel = PreparedKernel | GpuKernel


@dataclass(frozen=True)
class KernelCall:
    """One use of a kernel, in the graph's symbols."""

    kernel: AnyKernel
    sizes: tuple[Symbol, ...]

    @property
    def arguments(self) -> Shape:
        groups = self.kernel.groups if isinstance(self.kernel, GpuKernel) else ()
        return (*self.sizes, *map(self._in_graph, groups))

    @property
    def workspace_bytes(self) -> list[Dim]:
        buffers = self.kernel.workspaces
        return [self._in_graph(buffer.shape[0]) * buffer.dtype.itemsize for buffer in buffers]

    def _in_graph(self, dim: Dim) -> Dim:
        return sym.substitute(dim, dict(zip(self.kernel.definition.sizes, self.sizes, strict=True)))


def by_rules(definition: Definition, target: AnyTarget) -> Schedule:
    if isinstance(target, GpuTarget):
        return gpu_schedule(definition, target.machine)
    return default_schedule(definition, target.machine)


def _version(
    schedule: Schedule, procedure: Procedure, target: Target, failures: list[str]
) -> Version:
    """Adds the kernel's messages to `failures`."""
    nodes = (node for stage in schedule.definition.stages for node in walk(stage.value))
    target = target.for_functions({node.fn for node in nodes if isinstance(node, Call)})
    text = kernel_module(procedure, target, failures)
    job = Job(text, ENTRY, target.triple, target.cpu, target.llvm_features)
    return Version(schedule, procedure, job, target.features)


class KernelTable:
    def __init__(self, platform: Platform, scheduler: Scheduler = by_rules) -> None:
        self.platform, self._scheduler = platform, scheduler
        self._kernels: dict[tuple[KernelSource, int], AnyKernel] = {}
        self._calls: dict[Node, KernelCall] = {}

    def call(self, fused: Node) -> KernelCall:
        if fused not in self._calls:
            assert isinstance(fused.op, Fused)
            source, sizes = KernelSource.of(fused)
            if (key := (source, fused.op.device)) not in self._kernels:
                self._kernels[key] = self.prepare(*key, _name(fused))
            self._calls[fused] = KernelCall(self._kernels[key], sizes)
        return self._calls[fused]

    def prepare(self, source: KernelSource, device: int, name: str) -> AnyKernel:
        name = f"{name}_{len(self._kernels)}"
        return prepare_for(self.platform, device, name, source.define(), self._scheduler)


def prepare_for(
    platform: Platform, device: int, name: str, definition: Definition, scheduler: Scheduler
) -> AnyKernel:
    staged = stage_for(device, definition)
    if device == HOST:
        return prepare_kernel(name, {cpu: scheduler(staged, cpu) for cpu in platform.cpus})
    assert platform.gpu is not None
    return GpuKernel.prepare(name, definition, scheduler(staged, platform.gpu), platform.gpu)


def stage_for(device: int, definition: Definition) -> Definition:
    """The stages that the device's schedules are for."""
    return with_few_rows_form(definition) if device == HOST else stage_for_gpu(definition)


def obstacles(gpu: GpuTarget) -> Callable[[Node], str | None]:
    """Gives the reason, if any, why a fused node cannot run there."""
    judge = functools.cache(lambda source: obstacle(source.define(), gpu))
    return lambda fused: judge(KernelSource.of(fused)[0])


def prepare_kernel(name: str, schedules: Mapping[Target, Schedule]) -> PreparedKernel:
    procedures = _with_same_workspaces([lower(schedule) for schedule in schedules.values()])
    failures: list[str] = []
    versions = [
        _version(schedule, procedure, target, failures)
        for (target, schedule), procedure in zip(schedules.items(), procedures, strict=True)
    ]
    return PreparedKernel(name, tuple(versions), tuple(failures))


def _with_same_workspaces(procedures: Sequence[Procedure]) -> list[Procedure]:
    """Each also takes, and ignores, the workspaces that only the others need."""
    needed = {buffer.name: buffer for each in procedures for buffer in each.workspaces}

    def padded(procedure: Procedure) -> Procedure:
        own = {buffer.name: buffer for buffer in procedure.workspaces}
        workspaces = tuple(
            own.get(name) or dataclasses.replace(buffer, name=f"{name}.unused")
            for name, buffer in needed.items()
        )
        return dataclasses.replace(procedure, workspaces=workspaces)

    return list(map(padded, procedures))


def _name(fused: Node) -> str:
    """The operators that say most about the kernel, in their order."""
    ops = [node.op for node in fused.blocks[0].nodes if isinstance(node.op, TensorOp)]
    heavy = [op for op in ops if op.access in (Access.CONTRACTION, Access.WINDOW)]
    working = [op for op in ops if op.access not in (Access.VIEW, Access.INDEXED)] or ops
    names = (op.name.removeprefix("packed_").replace("_", "") for op in heavy + working)
    return "_".join(list(dict.fromkeys(names))[:_NAME_PARTS])


def join_code(target: Target, kernels: Iterable[Code]) -> Build:
    image = bytearray()
    offsets = []
    for code in kernels:
        image += bytes(-len(image) % ALIGNMENTS[target.architecture])
        offsets.append(len(image) + code.entry)
        image += code.image
    return Build(target.name, target.architecture, target.features, bytes(image), tuple(offsets))
