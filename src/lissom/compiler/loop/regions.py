"""Bounds inference: the region of a stage being computed, and what it needs of its producers."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

from lissom.compiler import sym
from lissom.compiler.loop import scalar
from lissom.compiler.loop.schedule import Nest, Schedule, Split
from lissom.compiler.loop.stage import THREADS, Stage
from lissom.compiler.loop.statements import LoopKind
from lissom.compiler.sym import Apply, Dim, Operator, Shape, Symbol

_TASKS_PER_THREAD = 4
"""With this many, the imbalance of one more task on some threads is small."""


class Span(NamedTuple):
    start: Dim
    extent: Dim


Region: TypeAlias = Mapping[str, Span]
"""A span for each axis of a stage, reduced ones included."""


def whole(stage: Stage) -> Region:
    return {axis.name: Span(0, axis.extent) for axis in stage.all_axes}


@dataclass(frozen=True)
class Cursor:
    """A position in a stage's loop nest: the loops entered, and the extents specialised."""

    nest: Nest
    region: Region
    parent: Cursor | None = None
    entered: Mapping[str, Dim] = field(default_factory=dict)
    known: Mapping[str, Dim] = field(default_factory=dict)
    parts: Mapping[str, Span] = field(default_factory=dict)
    """For a loop that is split evenly, symbols for the current part."""

    def enter(self, loop: str, value: Dim) -> Cursor:
        entered = {**self.entered, loop: value}
        return Cursor(self.nest, self.region, self.parent, entered, self.known, self.parts)

    def assume(self, loop: str, extent: Dim) -> Cursor:
        known = {**self.known, loop: extent}
        return Cursor(self.nest, self.region, self.parent, self.entered, known, self.parts)

    def is_inside(self, loop: str) -> bool:
        return all(map(self.entered.__contains__, self.nest.leaves(loop)))

    def knows_extent(self, loop: str) -> bool:
        split = self.nest.origin_of(loop)
        return split is None or (
            self.knows_extent(split.loop) and (loop == split.outer or self.is_inside(split.outer))
        )

    def extent(self, loop: str) -> Dim:
        if loop in self.known:
            return self.known[loop]
        split = self.nest.origin_of(loop)
        if split is None:
            return self.region[loop].extent
        undivided = self.extent(split.loop)
        if loop == split.outer:
            return self._outer_extent(split, undivided)
        if split.even:
            return self.part(split).extent
        if sym.mod(undivided, split.factor) == 0:
            return split.factor
        return sym.minimum(split.factor, undivided - self.span(split.outer).start * split.factor)

    def limit(self, loop: str) -> int:
        """The lanes of a vector loop, or the copies of an unrolled one: fewer in a remainder."""
        most = self.nest.limit(loop)
        if self.nest.kind(loop) is LoopKind.UNROLLED and self.knows_extent(loop):
            most = min(most, max(sym.bounds(self.extent(loop))[1], 1))
        return int(most)

    @property
    def is_in_remainder(self) -> bool:
        """Whether it is in the one branch for all the short extents of an unrolled loop."""
        return any(
            self.nest.kind(loop) is LoopKind.UNROLLED and not isinstance(extent, int)
            for loop, extent in self.known.items()
        ) or bool(self.parent and self.parent.is_in_remainder)

    def _outer_extent(self, split: Split, undivided: Dim) -> Dim:
        nest, fewest = self.nest, sym.ceildiv(undivided, split.factor)
        if not split.even or nest.kind(split.outer) is not LoopKind.PARALLEL:
            return fewest
        even = {other.outer for other in nest.splits if other.even}
        loops = [x for x in nest.loops_of(LoopKind.PARALLEL) if x not in even]
        others = sym.product(map(self.extent, loops))
        plenty = sym.ceildiv(THREADS * _TASKS_PER_THREAD, sym.maximum(others, 1))
        shared = sym.minimum(sym.ceildiv(fewest, THREADS) * THREADS, plenty, undivided)
        return sym.maximum(fewest, shared * sym.at_least(sym.mod(others, THREADS), 1))

    def part(self, split: Split) -> Span:
        """What the current outer iteration of an even split covers."""
        if split.loop in self.parts:
            return self.parts[split.loop]
        undivided, count = self.extent(split.loop), self.extent(split.outer)
        number = self.span(split.outer).start
        start, end = (sym.floordiv(undivided * n, count) for n in (number, number + 1))
        return Span(start, sym.minimum(end - start, split.factor))

    def span(self, loop: str) -> Span:
        split = self.nest.split_of(loop)
        if loop in self.entered:
            return Span(self.entered[loop], 1)
        if split is None or self.entered.keys().isdisjoint(self.nest.leaves(loop)):
            return Span(0, self.extent(loop))
        outer = self.span(split.outer)
        start = self.part(split).start if split.even else outer.start * split.factor
        if self.is_inside(split.outer):
            inner = self.span(split.inner)
            return Span(start + inner.start, inner.extent)
        return Span(start, sym.minimum(outer.extent * split.factor, self.extent(loop) - start))

    def remaining(self) -> Region:
        """What the loops not yet entered will cover."""
        spans = {name: self.span(name) for name in self.region}
        return {
            name: Span(self.region[name].start + s.start, s.extent) for name, s in spans.items()
        }

    def point(self) -> dict[Symbol, Dim]:
        """The value of each axis, with the loops not yet entered at their first iteration."""
        stage, spans = self.nest.stage, self.remaining()
        return {axis.symbol: spans[axis.name].start for axis in stage.all_axes}


def interior(cursor: Cursor, conditions: Shape) -> tuple[Dim, Shape]:
    """A test that the conditions that vary among unrolled copies hold in all, and the others.

    Away from the edges a register tile then needs no branches, and its copies share their loads.
    A remainder lies at an edge, so it gets no such version.
    """
    if not conditions or cursor.is_in_remainder:
        return 1, conditions
    nest = cursor.nest
    axes = [a for a in nest.stage.axes if LoopKind.UNROLLED in map(nest.kind, nest.leaves(a.name))]
    point, offsets = any_point(nest.stage, cursor.remaining())
    inside: Dim = 1
    others = []
    for condition in conditions:
        varies = any(axis.symbol in sym.symbols(condition) for axis in axes)
        ends = None
        if varies and isinstance(condition, Apply) and condition.operator is Operator.NONNEGATIVE:
            ends = sym.extremes(sym.substitute(condition.args[0], point), offsets)
        if ends is None:
            others.append(condition)
        else:
            inside *= sym.at_least(ends[0], 0)
    return inside, tuple(others)


def required_regions(schedule: Schedule, cursor: Cursor, loop: str) -> dict[Stage, Region]:
    """What the current iteration of `loop` needs of each stage that is computed inside it."""
    host = cursor.nest.stage
    regions = {host: cursor.remaining()}
    for stage in reversed(schedule.definition.stages):
        if schedule.runs_inside(stage.name, host.name, loop):
            reads = [
                _read_spans(consumer, regions[consumer], load)
                for consumer in schedule.definition.consumers(stage)
                for load in consumer.loads
                if load.buffer is stage.buffer
            ]
            region = dict(whole(stage))
            for axis, spans in zip(stage.axes, zip(*reads, strict=True), strict=True):
                multiple = schedule.nests[stage.name].alignments.get(axis.name, 1)
                region[axis.name] = _aligned(_union(set(spans)), multiple)
            regions[stage] = region
    return regions


def any_point(stage: Stage, region: Region) -> tuple[dict[Symbol, Dim], set[Symbol]]:
    """Any point of the region, in terms of offsets from its corner, and those offsets."""
    point: dict[Symbol, Dim] = {}
    offsets = set()
    for axis in stage.all_axes:
        start, extent = region[axis.name]
        offset = sym.index_symbol(f"offset_{axis.name}", extent)
        offsets.add(offset)
        point[axis.symbol] = start if extent == 1 else start + offset
    return point, offsets


def _read_spans(consumer: Stage, region: Region, load: scalar.Load) -> list[Span]:
    point, offsets = any_point(consumer, region)
    nodes = list(scalar.walk(consumer.value))
    data_indices = scalar.data_indices(consumer.value)
    # Extremes are reached at corners of the region, so an unconditional load keeps them in range.
    conditional = consumer.condition != 1 or any(isinstance(node, scalar.Guard) for node in nodes)
    spans = []
    for index, size in zip(load.index, load.buffer.shape, strict=True):
        ends = sym.extremes(sym.substitute(index, point), offsets)
        if ends is None or not data_indices.isdisjoint(sym.symbols(index)):
            ends = (0, size - 1)
        elif conditional and sym.at_least(index, 0) * sym.at_least(size - 1, index) != 1:
            ends = (sym.maximum(ends[0], 0), sym.minimum(ends[1], size - 1))
        spans.append(Span(ends[0], ends[1] - ends[0] + 1))
    return spans


def _union(spans: set[Span]) -> Span:
    if len(spans) == 1:
        return spans.pop()
    start = sym.minimum(*(span.start for span in spans))
    return Span(start, sym.maximum(*(span.start + span.extent - start for span in spans)))


def _aligned(span: Span, multiple: int) -> Span:
    slack = sym.mod(span.start, multiple)
    return Span(span.start - slack, sym.round_up(span.extent + slack, multiple))
