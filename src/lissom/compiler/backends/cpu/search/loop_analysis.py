"""Estimates a schedule's trip counts and footprints at typical sizes, without lowering it.

Lowering takes a hundred times as long, and the search scores hundreds of schedules for each one
that it builds. Regions are estimated from how far each index moves along each axis.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TypeAlias

from lissom.compiler import sym
from lissom.compiler.loop import scalar
from lissom.compiler.loop.cost import instructions
from lissom.compiler.loop.scalar import Buffer
from lissom.compiler.loop.schedule import Nest, Schedule
from lissom.compiler.loop.stage import Definition, Stage
from lissom.compiler.loop.statements import LINE_BYTES, LoopKind
from lissom.compiler.sym import Dim, Shape, Symbol

Spans: TypeAlias = Mapping[str, float]
"""An extent for each of a stage's axes."""


@dataclass(frozen=True)
class BufferAccess:
    buffer: Buffer
    shape: tuple[int, ...]
    strides: Mapping[str, float]
    """The address's stride in elements, for each axis that it depends on."""
    slopes: tuple[Mapping[str, float], ...]
    """The strides of each separate index."""

    def lines(self, spans: Spans) -> float:
        """The cache lines that it touches while the stage covers `spans`."""
        per_line = LINE_BYTES / self.buffer.dtype.itemsize
        count, reach = 1.0, 1.0
        for axis, stride in self.strides.items():
            span = spans[axis]
            count *= min(span, math.ceil(span * stride / per_line))
            reach += (span - 1) * stride
        return min(count, math.ceil(math.prod(self.shape) / per_line), math.ceil(reach))


@dataclass(frozen=True)
class StageInfo:
    """What holds for a stage under any schedule."""

    extents: Spans
    reads: tuple[BufferAccess, ...]
    write: BufferAccess
    instructions: int

    @property
    def points(self) -> float:
        return math.prod(self.extents.values())


@dataclass(frozen=True)
class Loop:
    name: str
    axis: str
    kind: LoopKind
    trips: float
    """The average trip count, so that a short last tile is accounted for."""
    reduces: bool


@dataclass(frozen=True)
class Level:
    """A loop's body: how often it runs in all, and what it covers each time."""

    runs: float
    spans: Spans


@dataclass(frozen=True)
class NestEstimate:
    loops: tuple[Loop, ...]
    levels: tuple[Level, ...]
    """Outermost first: the hosts' levels, the whole stage, and one for each of its loops."""

    @property
    def entry(self) -> Level:
        return self.levels[-1 - len(self.loops)]


class LoopAnalyzer:
    def __init__(self, definition: Definition, sizes: Mapping[Symbol, int]) -> None:
        self._definition, self._sizes = definition, sizes
        self.info = {stage: self._stage_info(stage) for stage in definition.stages}

    def analyze(self, schedule: Schedule) -> dict[Stage, NestEstimate]:
        found: dict[Stage, NestEstimate] = {}
        for stage in reversed(self.info):
            nest = schedule.nests[stage.name]
            levels = [Level(1, self.info[stage].extents)]
            if nest.site:
                host = schedule.nests[nest.site.host]
                inside = len(host.loops) - host.loops.index(nest.site.loop) - 1
                around = found[host.stage].levels[: -inside or None]
                levels = [Level(x.runs, self._needed(stage, {host.stage: x.spans})) for x in around]
            found[stage] = _own_loops(nest, levels)
        return found

    def _needed(self, stage: Stage, known: dict[Stage, Spans]) -> Spans:
        if stage not in known:
            spans = dict(self.info[stage].extents) | {axis.name: 1.0 for axis in stage.axes}
            for consumer in self._definition.consumers(stage):
                theirs = self._needed(consumer, known)
                for read in self.info[consumer].reads:
                    if read.buffer is stage.buffer:
                        for axis, slopes, size in zip(
                            stage.axes, read.slopes, read.shape, strict=True
                        ):
                            span = 1 + sum(x * (theirs[name] - 1) for name, x in slopes.items())
                            spans[axis.name] = max(spans[axis.name], min(span, size))
            known[stage] = spans
        return known[stage]

    def _stage_info(self, stage: Stage) -> StageInfo:
        axes = stage.all_axes
        extents = {axis.name: max(sym.evaluate(axis.extent, self._sizes), 1) for axis in axes}
        origin = defaultdict(int, self._sizes)

        def slopes(dim: Dim) -> dict[str, float]:
            """A remainder shows in the first step, and a quotient only over the whole axis."""
            start, moving = sym.evaluate(dim, origin), sym.symbols(dim)
            return {
                axis.name: max(
                    abs(sym.evaluate(dim, origin | {axis.symbol: far}) - start) / far
                    for far in (1, extents[axis.name] - 1)
                )
                for axis in axes
                if axis.symbol in moving and extents[axis.name] > 1
            }

        def access(buffer: Buffer, index: Shape) -> BufferAccess:
            address = sym.flatten(index, buffer.shape)
            start, strides = sym.evaluate(address, origin), slopes(address)
            for axis in (axis for axis in axes if axis.name in strides):
                step = abs(sym.evaluate(address, origin | {axis.symbol: 1}) - start)
                strides[axis.name] = step or max(strides[axis.name], 1)
            shape = tuple(max(sym.evaluate(size, self._sizes), 1) for size in buffer.shape)
            return BufferAccess(buffer, shape, strides, tuple(map(slopes, index)))

        loads = {(load.buffer, load.index): None for load in scalar.loads(stage.value)}
        reads = tuple(access(*load) for load in loads)
        return StageInfo(
            extents, reads, access(stage.buffer, stage.position), instructions(stage.value)
        )


def _own_loops(nest: Nest, levels: list[Level]) -> NestEstimate:
    stage, (*_, entry) = nest.stage, levels
    spans: dict[str, float] = {
        name: math.ceil(span / nest.alignments.get(name, 1) - 0.01) * nest.alignments.get(name, 1)
        for name, span in entry.spans.items()
    }
    levels[-1] = Level(entry.runs, dict(spans))
    loops: dict[str, Loop] = {}
    full: dict[str, float] = {}

    def divide(name: str, axis: str, extent: float, unit: float, reduces: bool) -> None:
        split = nest.split_of(name)
        if split is None:
            loops[name], full[name] = Loop(name, axis, nest.kind(name), extent, reduces), unit
            return
        parts = math.ceil(extent / split.factor - 1e-6)
        each = extent / parts
        divide(split.outer, axis, parts, unit * (each if split.even else split.factor), reduces)
        # An inner loop that is split again is whole in most tiles, so only the total is rounded.
        inner = nest.split_of(split.inner)
        if inner and not split.even and split.factor % inner.factor == 0:
            count = math.ceil(extent / inner.factor - 1e-6)
            divide(inner.outer, axis, count / parts, unit * inner.factor, reduces)
            divide(inner.inner, axis, extent / count, unit, reduces)
        else:
            divide(split.inner, axis, each, unit, reduces)

    for axis in stage.all_axes:
        divide(axis.name, axis.name, spans[axis.name], 1, axis in stage.reduced)
    for loop in map(loops.__getitem__, nest.loops):
        spans[loop.axis] = min(spans[loop.axis], full[loop.name])
        levels.append(Level(levels[-1].runs * loop.trips, dict(spans)))
    return NestEstimate(tuple(loops[name] for name in nest.loops), tuple(levels))
