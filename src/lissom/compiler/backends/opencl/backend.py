"""The back end for OpenCL devices. A file holds OpenCL C, which the device's driver compiles."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Self

from lissom.compiler import sym
from lissom.compiler.backends.backend import Backend, CompiledKernel, GeneratedKernel, KernelCode
from lissom.compiler.backends.gpu.attention import attention_rules, with_attention_loops
from lissom.compiler.backends.gpu.fourier import FOURIER_AS_PRODUCTS
from lissom.compiler.backends.gpu.rules import gpu_schedule
from lissom.compiler.backends.gpu.scatter import with_parallel_scatter
from lissom.compiler.backends.gpu.search_space import GpuSpace
from lissom.compiler.backends.gpu.staging import stage_for_gpu
from lissom.compiler.backends.opencl.kernel import PRELUDE, kernel_source, step_name, uses_doubles
from lissom.compiler.backends.opencl.target import OpenclTarget, find_target, parse_target
from lissom.compiler.graph.builder import Rule
from lissom.compiler.kernels.source import KernelSource
from lissom.compiler.loop.attention import AttentionDefinition
from lissom.compiler.loop.lower import lower
from lissom.compiler.loop.schedule import Schedule
from lissom.compiler.loop.stage import Definition
from lissom.compiler.passes.choices import Decider
from lissom.compiler.passes.numerics import Numerics
from lissom.runtime.device import ACCELERATOR
from lissom.runtime.opencl import FP64, OPENCL
from lissom.runtime.program import Build, Kernel

_ARGUMENT_BYTES = 1024
"""The total size of a kernel's arguments that every device accepts."""


class OpenclBackend(Backend[OpenclTarget, GeneratedKernel]):
    target_names = (OPENCL,)
    device = ACCELERATOR
    code_stage = OPENCL

    @classmethod
    def for_targets(cls, names: Sequence[str]) -> Self:
        return cls(tuple(map(find_target, names)))

    @classmethod
    def parse_target(cls, name: str) -> OpenclTarget:
        return parse_target(name)

    @property
    def has_f64(self) -> bool:
        return self.targets[0].has_doubles

    def packing_rules(self, numerics: Numerics, decide: Decider) -> Sequence[Rule]:
        algorithms = (*attention_rules(self.targets[0].machine), *FOURIER_AS_PRODUCTS)
        return (*algorithms, *super().packing_rules(numerics, decide))

    def why_unsupported(self, source: KernelSource) -> str | None:
        definition = self.define(source)
        if any(step.items == 1 for step in definition.explicit_loops):
            return "its algorithm is sequential"
        if not self.has_f64 and uses_doubles(definition):
            return "it computes in float64, and the target lacks +fp64"
        temporaries = sum(stage.buffer is not definition.output for stage in definition.stages)
        addresses = len(definition.inputs) + temporaries + 2
        if 16 * addresses + 8 * (len(definition.sizes) + 1) > _ARGUMENT_BYTES:
            return "it has too many inputs"
        return None

    def define(self, source: KernelSource) -> Definition:
        # Padding and packing would cost a pass over memory. Tiles can as well read the source.
        return with_parallel_scatter(source).define(stores_copies=False)

    def prepare(self, definition: Definition) -> Definition:
        if isinstance(definition, AttentionDefinition):
            return with_attention_loops(definition)
        return stage_for_gpu(definition)

    def schedule(self, prepared: Definition, target: OpenclTarget) -> Schedule:
        return gpu_schedule(prepared, target.machine)

    def search_space(
        self,
        prepared: Definition,
        sizes: Mapping[sym.Symbol, int],
        threads: int,
        *,
        from_default: bool,
    ) -> GpuSpace:
        return GpuSpace(prepared, self.targets[0].machine)

    def generate(
        self, name: str, definition: Definition, schedules: Sequence[Schedule]
    ) -> GeneratedKernel:
        [schedule] = schedules
        procedure = lower(schedule)
        source = kernel_source(name, procedure, self.targets[0])
        has_result = sym.at_least(definition.output.shape[0], 1)
        groups = tuple(sym.product(step.extents) * has_result for step in procedure.steps)
        sizes = len(definition.sizes) + len(groups)
        counts = len(definition.inputs), 1 + len(procedure.workspaces), sizes
        entry = Kernel(name, *counts, source.failures, ACCELERATOR, source.steps)
        return GeneratedKernel(entry, definition, schedule, procedure, source.text, groups)

    def code(self, kernel: GeneratedKernel) -> tuple[KernelCode, ...]:
        features = (FP64,) * uses_doubles(kernel.definition)
        return (KernelCode(kernel.text.encode("ascii"), features=features),)

    def renamed(self, kernel: CompiledKernel, name: str) -> CompiledKernel:
        # All kernels form one program, so their functions carry their names.
        [code], old = kernel.code, kernel.entry.steps
        steps = tuple(replace(step, entry=step_name(name, n)) for n, step in enumerate(old))
        text = code.image.decode()
        for before, after in zip(old, steps, strict=True):
            text = text.replace(f"void {before.entry}(", f"void {after.entry}(")
        entry = replace(kernel.entry, name=name, steps=steps)
        return replace(kernel, entry=entry, code=(replace(code, image=text.encode()),))

    def link(self, kernels: Sequence[CompiledKernel]) -> tuple[Build, ...]:
        texts = [f"\n// {x.entry.name}".encode("ascii") + x.code[0].image for x in kernels]
        texts = [PRELUDE.encode("ascii"), *texts] if kernels else []
        features = tuple(sorted({name for x in kernels for name in x.code[0].features}))
        offsets = tuple(itertools.accumulate(map(len, texts[:-1])))
        name = "+".join([self.targets[0].name, *features])
        return (Build(name, OPENCL, features, b"".join(texts), offsets),)
