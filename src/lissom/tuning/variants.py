"""Compiles a model in several ways into one executable.

The variants then share their weights and their memory. With separate executables, the placement
of their pages alone can change the time by more than a good schedule gains.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from lissom.compilation import Compilation
from lissom.compiler import pipeline
from lissom.compiler.backends.backend import AnyBackend, Target
from lissom.compiler.emit.jobs import KernelJob
from lissom.compiler.emit.kernels import KernelTable, fused_nodes, kernel_job
from lissom.compiler.emit.workers import KernelCompiler
from lissom.compiler.graph.control import Fused
from lissom.compiler.graph.ir import Module, Node
from lissom.compiler.kernels.source import KernelSource
from lissom.compiler.loop.schedule import Schedule
from lissom.compiler.loop.serialization import fingerprint
from lissom.compiler.loop.stage import Definition
from lissom.compiler.passes.choices import Choice, default_choice
from lissom.runtime.assembler import assemble
from lissom.runtime.executable import Executable
from lissom.runtime.program import Program
from lissom.tuning_file.applying import replay


@dataclass(frozen=True)
class Variant:
    """One way to compile the model, as its differences from the defaults."""

    algorithms: Mapping[str, str] = field(default_factory=dict)
    """By the subject of a choice."""
    traces: Mapping[str, str] = field(default_factory=dict)
    """By a kernel's fingerprint."""

    def __bool__(self) -> bool:
        return bool(self.algorithms or self.traces)


@dataclass(frozen=True)
class KernelInfo:
    name: str
    fingerprint: str
    definition: Definition
    is_tunable: bool
    """It has stages, and runs on the device that is being tuned."""


@dataclass(frozen=True)
class KernelSite:
    number: int
    kernel: KernelInfo
    node: Node


@dataclass(frozen=True)
class VariantExecutable:
    """`functions` and `sites` follow the order of the variants."""

    executable: Executable
    functions: list[str]
    sites: list[list[KernelSite]]
    weight_bytes: int


class VariantCompiler:
    """Keeps the graphs and kernels that it has made, since most variants share most of them."""

    def __init__(self, compilation: Compilation, function: str) -> None:
        self.platform, self._function = compilation.options.platform, function
        self.backend = self.platform.main
        self.target: Target = self.backend.targets[0]
        self._run_passes = compilation.buffers
        self.choices: dict[str, list[Choice]] = {}
        """By subject."""
        self._fused = {frozenset[tuple[str, str]](): self._run_passes(decide=self._note_choice)}
        self._kernels: dict[tuple[KernelSource, int], KernelInfo] = {}
        self._jobs: dict[tuple[KernelSource, int, str | None], KernelJob] = {}

    def compile(self, variants: Sequence[Variant]) -> VariantExecutable:
        parts = {f"{n}:": _VariantKernels(self._graph(x), self, x) for n, x in enumerate(variants)}
        with KernelCompiler() as compiler:
            program = pipeline.emit_program(parts, compiler)
        return VariantExecutable(
            assemble(program),
            [prefix + self._function for prefix in parts],
            self._sites(program, [table.module for table in parts.values()]),
            sum(math.prod(x.shape) * x.dtype.itemsize for x in program.constants if not x.is_table),
        )

    def kernels(self, algorithms: Mapping[str, str]) -> list[KernelInfo]:
        """The model's kernels when it is compiled with these algorithms."""
        variant = Variant(algorithms)
        _VariantKernels(self._graph(variant), self, variant)  # fills `_kernels`
        return [self._kernel_of(node) for node in fused_nodes(self._graph(variant))]

    def job(self, source: KernelSource, device: int, name: str, variant: Variant) -> KernelJob:
        if (source, device) not in self._kernels:
            self._kernels[source, device] = self._kernel(
                source, device, f"{name}_{len(self._kernels)}"
            )
        kernel = self._kernels[source, device]
        trace = variant.traces.get(kernel.fingerprint)

        def schedule(backend: AnyBackend, definition: Definition, target: Target) -> Schedule:
            return (replay(definition, trace) if trace else None) or backend.schedule(
                definition, target
            )

        if (key := (source, device, trace)) not in self._jobs:
            name = f"{kernel.name}.{len(self._jobs)}"
            self._jobs[key] = kernel_job(self.platform.backends[device], source, name, schedule)
        return self._jobs[key]

    def _kernel(self, source: KernelSource, device: int, name: str) -> KernelInfo:
        backend = self.platform.backends[device]
        definition = backend.prepare(backend.define(source))
        if backend is not self.backend:
            # The prefix keeps the trace of an equal kernel on the accelerator from applying to it.
            return KernelInfo(name, f"cpu {fingerprint(definition)}", definition, is_tunable=False)
        return KernelInfo(name, fingerprint(definition), definition, bool(definition.stages))

    def _note_choice(self, choice: Choice) -> str:
        self.choices.setdefault(choice.subject, []).append(choice)
        return default_choice(choice)

    def _graph(self, variant: Variant) -> Module:
        key = frozenset(variant.algorithms.items())
        if key not in self._fused:
            self._fused[key] = self._run_passes(
                decide=lambda x: variant.algorithms.get(x.subject) or default_choice(x)
            )
        return self._fused[key]

    def _sites(self, program: Program, graphs: Sequence[Module]) -> list[list[KernelSite]]:
        """The emitter numbers call sites in the order of a walk."""
        sites: list[list[KernelSite]] = []
        for fused in graphs:
            numbered = enumerate(fused_nodes(fused), sum(map(len, sites)))
            sites.append([KernelSite(n, self._kernel_of(node), node) for n, node in numbered])
        assert [x.node.origins for each in sites for x in each] == [x.nodes for x in program.sites]
        return sites

    def _kernel_of(self, node: Node) -> KernelInfo:
        assert isinstance(node.op, Fused)
        return self._kernels[KernelSource.of(node)[0], node.op.device]


class _VariantKernels(KernelTable):
    def __init__(self, module: Module, compiler: VariantCompiler, variant: Variant) -> None:
        self._compiler, self._variant = compiler, variant
        super().__init__(module, compiler.platform)

    def new_job(self, source: KernelSource, device: int, name: str) -> KernelJob:
        return self._compiler.job(source, device, name, self._variant)
