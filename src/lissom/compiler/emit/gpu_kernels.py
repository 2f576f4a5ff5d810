"""Kernels for the accelerator, as the source that its driver builds."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

from lissom.compiler import sym
from lissom.compiler.backends.opencl.kernel import PRELUDE, Source, kernel_source, uses_doubles
from lissom.compiler.backends.opencl.target import GpuTarget
from lissom.compiler.loop.lower import lower
from lissom.compiler.loop.scalar import Buffer
from lissom.compiler.loop.schedule import Schedule
from lissom.compiler.loop.stage import Definition
from lissom.compiler.loop.statements import Procedure
from lissom.compiler.sym import Dim
from lissom.runtime.device import ACCELERATOR, OPENCL
from lissom.runtime.gpus import DOUBLES
from lissom.runtime.program import Build, Kernel


@dataclass(frozen=True, eq=False)
class GpuKernel:
    name: str
    definition: Definition
    """What it computes, without the padding that its schedule's has."""
    schedule: Schedule
    procedure: Procedure
    source: Source

    @classmethod
    def prepare(
        cls, name: str, definition: Definition, schedule: Schedule, target: GpuTarget
    ) -> GpuKernel:
        procedure = lower(schedule)
        return cls(name, definition, schedule, procedure, kernel_source(name, procedure, target))

    @property
    def workspaces(self) -> tuple[Buffer, ...]:
        return self.procedure.workspaces

    @property
    def groups(self) -> list[Dim]:
        """Of each step. The bytecode works them out, and passes them after the sizes."""
        has_result = sym.at_least(self.definition.output.shape[0], 1)
        return [sym.product(step.extents) * has_result for step in self.procedure.steps]

    @property
    def entry(self) -> Kernel:
        inputs, steps = self.definition.inputs, self.source.steps
        counts = len(inputs), 1 + len(self.workspaces), len(self.definition.sizes) + len(steps)
        return Kernel(self.name, *counts, self.source.failures, ACCELERATOR, steps)


def join_sources(target: GpuTarget, kernels: Sequence[GpuKernel]) -> Build:
    texts = [PRELUDE, *(f"\n// {x.name}{x.source.text}" for x in kernels)] if kernels else []
    features = (DOUBLES,) * any(uses_doubles(kernel.definition) for kernel in kernels)
    offsets = tuple(itertools.accumulate(map(len, texts[:-1])))
    name = "+".join([target.name, *features])
    return Build(name, OPENCL, features, "".join(texts).encode("ascii"), offsets)
