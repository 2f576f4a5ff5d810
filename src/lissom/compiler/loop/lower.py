"""Spells a schedule out as loop nests."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from lissom.compiler import sym
from lissom.compiler.loop import scalar
from lissom.compiler.loop.cost import cycles
from lissom.compiler.loop.regions import Cursor, Region, Span, required_regions, whole
from lissom.compiler.loop.scalar import Buffer, Fn, Scalar
from lissom.compiler.loop.schedule import Kind, Nest, Schedule, ScheduleError, Specialize
from lissom.compiler.loop.stage import PANEL, Stage
from lissom.compiler.loop.statements import (
    Allocate,
    Body,
    Fetch,
    For,
    If,
    Parallel,
    Procedure,
    Scope,
    Store,
)
from lissom.compiler.sym import Dim, Shape, Symbol

_MAX_FIXED_CAPACITY = 1 << 20
_IN_REGISTERS = (Kind.UNROLLED, Kind.INTERLEAVED, Kind.VECTOR)


@dataclass(frozen=True)
class _Storage:
    """The flat buffer that holds the part of a stage that begins at `corner`."""

    buffer: Buffer
    corner: Shape
    shape: Shape

    def address(self, index: Shape) -> Dim:
        return sym.flatten([i - c for i, c in zip(index, self.corner, strict=True)], self.shape)


@dataclass(frozen=True)
class _Place:
    """Where statements are being made: the loops around, the buffers, the conditions to test."""

    cursor: Cursor
    storage: Mapping[Buffer, _Storage]
    untested: Shape = ()

    def at(self, cursor: Cursor) -> _Place:
        return dataclasses.replace(self, cursor=cursor)

    def value(self) -> Scalar:
        point = self.cursor.point()

        def flatten(node: Scalar) -> Scalar:
            if not isinstance(node, scalar.Load):
                return node
            storage = self.storage[node.buffer]
            return scalar.load(storage.buffer, (storage.address(node.index),))

        value = scalar.map_dims(self.cursor.nest.stage.value, lambda d: sym.substitute(d, point))
        return scalar.transform(value, flatten)

    def target(self) -> tuple[Buffer, Dim]:
        stage, point = self.cursor.nest.stage, self.cursor.point()
        storage = self.storage[stage.buffer]
        return storage.buffer, storage.address(
            tuple(sym.substitute(i, point) for i in stage.position)
        )


_Inner: TypeAlias = Callable[[_Place], Body]


def lower(schedule: Schedule) -> Procedure:
    definition = schedule.definition
    storage = {b: _Storage(b, (0,), b.shape) for b in (*definition.inputs, definition.output)}
    roots = [nest for nest in schedule.nests.values() if nest.site is None]
    workspaces = []
    for buffer in (nest.stage.buffer for nest in roots if nest.stage.buffer not in storage):
        storage[buffer] = _dense(buffer, (0,) * len(buffer.shape), buffer.shape)
        workspaces.append(storage[buffer].buffer)
    lowering = _Lowering(schedule)
    steps = tuple(lowering.root(nest, storage) for nest in roots)
    return Procedure(
        definition.inputs, definition.output, tuple(workspaces), definition.sizes, steps
    )


def _dense(buffer: Buffer, corner: Shape, shape: Shape) -> _Storage:
    return _Storage(Buffer(buffer.name, buffer.dtype, (sym.product(shape),)), corner, shape)


class _Lowering:
    def __init__(self, schedule: Schedule) -> None:
        self._schedule = schedule

    def root(self, nest: Nest, storage: Mapping[Buffer, _Storage]) -> Parallel:
        cursor = Cursor(nest, whole(nest.stage))
        loops = [loop for loop in nest.loops if nest.kind(loop) is Kind.PARALLEL]
        tasks: dict[Symbol, Dim] = {}
        for loop in loops:
            extent = cursor.extent(loop)
            symbol = _loop_symbol(nest, loop, extent)
            cursor = cursor.enter(loop, 0 if extent == 1 else symbol)
            if extent != 1:
                tasks[symbol] = extent
        body = self._inside(
            _Place(cursor, storage),
            loops[-1] if loops else None,
            lambda place: self._stage(place, nest.loops[len(loops) :]),
        )
        return Parallel(tuple(tasks), tuple(tasks.values()), cycles(self._schedule, nest), body)

    def _stage(self, place: _Place, loops: Sequence[str]) -> Body:
        nest = place.cursor.nest
        if nest.stage.reducer is None:
            return self._loops(place, loops, lambda at: (Store(*at.target(), at.value()),))
        spatial = [loop for loop in loops if not nest.reduces(loop)]
        last_rolled = max(
            (loops.index(loop) for loop in spatial if nest.kind(loop) not in _IN_REGISTERS),
            default=-1,
        )
        reduced = [n for n, loop in enumerate(loops) if nest.reduces(loop)]
        first = min(reduced, default=len(loops))
        tile = min((n for n in reduced if n > last_rolled), default=len(loops))
        if any(nest.kind(loop) is Kind.VECTOR for loop in loops[:tile]):
            raise ScheduleError(f"{nest.stage.name}: a vector must lie inside a reduced loop")
        if first == tile:
            return self._loops(place, loops[:tile], lambda at: self._tile(at, loops[tile:], False))

        def in_blocks(at: _Place) -> Body:
            cleared = [loop for loop in loops[first:] if loop in spatial]
            clear = _bare_loops(at, cleared, lambda p: (Store(*p.target(), _identity(nest.stage)),))
            return clear + self._loops(
                at, loops[first:tile], lambda p: self._tile(p, loops[tile:], True)
            )

        return self._loops(place, loops[:first], in_blocks)

    def _tile(self, place: _Place, loops: Sequence[str], resumes: bool) -> Body:
        """A reduction over `loops`, in registers. It `resumes` from what earlier blocks stored."""
        nest = place.cursor.nest
        stage, reducer = nest.stage, nest.stage.reducer
        assert reducer is not None
        spatial = [loop for loop in loops if not nest.reduces(loop)]
        partial = [
            loop for loop in loops if nest.reduces(loop) and nest.kind(loop) in _IN_REGISTERS[1:]
        ]
        slots = [loop for loop in loops if loop in spatial or loop in partial]
        limits = {loop: int(nest.limit(loop)) for loop in slots}
        registers = Buffer(
            f"{stage.name}_tile", stage.buffer.dtype, (sym.product(limits.values()),)
        )

        def slot(entered: Mapping[str, Dim]) -> Dim:
            return sym.flatten([entered[loop] for loop in slots], list(limits.values()))

        def update(at: _Place) -> Body:
            index = slot(at.cursor.entered)
            return (
                Store(
                    registers,
                    index,
                    _combine(reducer, scalar.load(registers, (index,)), at.value()),
                ),
            )

        def combined(entered: Mapping[str, Dim], pending: Sequence[str]) -> Scalar:
            if not pending:
                return scalar.load(registers, (slot(entered),))
            *rest, loop = pending
            if nest.kind(loop) is Kind.VECTOR:
                lane = _loop_symbol(nest, loop, limits[loop])
                body = combined({**entered, loop: lane}, rest)
                return scalar.Across(body.dtype, reducer, lane, limits[loop], body)
            parts = [combined({**entered, loop: n}, rest) for n in range(limits[loop])]
            return functools.reduce(lambda a, b: scalar.call(reducer, a, b), parts)

        def finish(at: _Place) -> Body:
            buffer, index = at.target()
            value = combined(at.cursor.entered, partial)
            if resumes:
                value = scalar.call(reducer, scalar.load(buffer, (index,)), value)
            return (Store(buffer, index, value),)

        symbols = {loop: _loop_symbol(nest, loop, limit) for loop, limit in limits.items()}
        clear: Body = (Store(registers, slot(symbols), _identity(stage)),)
        for loop in reversed(slots):
            clear = (For(symbols[loop], limits[loop], clear, nest.kind(loop), limits[loop]),)
        testing = dataclasses.replace(place, untested=sym.factors(stage.condition))
        updates = self._inside(testing, None, lambda at: self._loops(at, loops, update))
        return (
            Allocate(
                registers, Scope.REGISTERS, clear + updates + _bare_loops(place, spatial, finish)
            ),
        )

    def _loops(self, place: _Place, loops: Sequence[str], inner: _Inner) -> Body:
        if not loops:
            return inner(place)
        return _loop(
            place,
            loops[0],
            lambda at: self._inside(at, loops[0], lambda p: self._loops(p, loops[1:], inner)),
        )

    def _inside(self, place: _Place, loop: str | None, inner: _Inner) -> Body:
        """The start of `loop`'s body, or of a stage: branches, producers, prefetches."""
        cursor = place.cursor
        for wish in cursor.nest.specialized:
            if wish.loop not in cursor.known and cursor.knows_extent(wish.loop):
                return _branch(place, wish, lambda at: self._inside(at, loop, inner))
        for condition in place.untested:
            axes = (*cursor.nest.stage.axes, *cursor.nest.stage.reduced)
            if all(cursor.is_inside(a.name) for a in axes if a.symbol in sym.symbols(condition)):
                rest = tuple(other for other in place.untested if other != condition)
                body = self._inside(dataclasses.replace(place, untested=rest), loop, inner)
                return (If(sym.substitute(condition, cursor.point()), body),)
        if loop is None:
            return inner(place)
        return _fetches(place, loop) + self._with_producers(place, loop, inner)

    def _with_producers(self, place: _Place, loop: str, inner: _Inner) -> Body:
        here = (place.cursor.nest.stage.name, loop)
        nests = [
            nest
            for nest in self._schedule.nests.values()
            if nest.site and (nest.site.host, nest.site.loop) == here
        ]
        if not nests:
            return inner(place)
        regions = required_regions(self._schedule, place.cursor, loop)
        owned = {n.stage.buffer: self._task_storage(n, regions[n.stage]) for n in nests}
        storage = {**place.storage, **owned}
        body: Body = ()
        for nest in nests:
            start = _Place(Cursor(nest, regions[nest.stage], place.cursor), storage)
            body += self._inside(start, None, functools.partial(self._stage, loops=nest.loops))
        body += inner(dataclasses.replace(place, storage=storage))
        for item in reversed(owned.values()):
            body = (Allocate(item.buffer, Scope.TASK, body),)
        return body

    def _task_storage(self, nest: Nest, region: Region) -> _Storage:
        spans = [region[axis.name] for axis in nest.stage.axes]
        shape = [
            self._capacity(span, axis.extent)
            for span, axis in zip(spans, nest.stage.axes, strict=True)
        ]
        for number, axis in enumerate(nest.stage.axes):
            lanes = nest.leaves(axis.name)[-1]
            if nest.kind(lanes) is Kind.VECTOR:
                width, rows = int(nest.limit(lanes)), nest.splits
                evenly = all(
                    sym.mod(s.factor, width) == 0 for s in rows if nest.leaves(s.inner)[-1] == lanes
                )
                shape[number] = sym.round_up(shape[number], width) + (0 if evenly else width)
        return _dense(nest.stage.buffer, tuple(span.start for span in spans), tuple(shape))

    def _capacity(self, span: Span, size: Dim) -> Dim:
        """Room for `span` in every iteration."""
        if sym.symbols(span.extent).issubset(self._schedule.definition.sizes):
            return sym.maximum(span.extent, 0)
        most = sym.bounds(span.extent)[1]
        return int(most) if most <= _MAX_FIXED_CAPACITY else size


def _loop_symbol(nest: Nest, loop: str, extent: Dim) -> Symbol:
    return sym.index_symbol(f"{nest.stage.name}_{loop}", extent)


def _loop(place: _Place, loop: str, inner: _Inner) -> Body:
    cursor = place.cursor
    nest, extent = cursor.nest, cursor.extent(loop)
    if extent == 1:
        return inner(place.at(cursor.enter(loop, 0)))
    symbol, kind = _loop_symbol(nest, loop, extent), nest.kind(loop)
    body = inner(place.at(cursor.enter(loop, symbol)))
    indexes_registers = nest.stage.reducer is not None and not nest.reduces(loop)
    if kind is Kind.UNROLLED and not isinstance(extent, int) and not indexes_registers:
        kind = Kind.SERIAL
    return (For(symbol, extent, body, kind, int(nest.limit(loop)) if kind in _IN_REGISTERS else 0),)


def _bare_loops(place: _Place, loops: Sequence[str], inner: _Inner) -> Body:
    """Loops in which no producer is computed."""
    if not loops:
        return inner(place)
    return _loop(place, loops[0], lambda at: _bare_loops(at, loops[1:], inner))


def _branch(place: _Place, wish: Specialize, inner: _Inner) -> Body:
    extent = place.cursor.extent(wish.loop)

    def case(value: Dim) -> Body:
        return inner(place.at(place.cursor.assume(wish.loop, value)))

    low, high = sym.bounds(extent)
    if high > _MAX_FIXED_CAPACITY:
        return case(extent)
    values = sym.possible_values(extent)
    if values is None or (len(values) > 2 and not wish.every):
        values = list(range(int(high), int(max(low, 1)) - 1, -1)) if wish.every else [int(high)]
        # The range leaves out extents below 1, for which there is nothing to do.
        body = () if wish.every else case(sym.minimum(extent, int(high) - 1))
    else:
        body = case(values.pop()) if values else ()
    for value in reversed(values):
        body = (If(sym.at_least(extent, value), case(value), body),)
    return body


def _fetches(place: _Place, loop: str) -> Body:
    cursor = place.cursor
    nest, wish, host = cursor.nest, cursor.nest.prefetch, cursor.host
    if wish is None or host is None or loop != [x for x in nest.loops if nest.reduces(x)][-1]:
        return ()
    ahead = host.entered[wish.ahead]
    if not isinstance(ahead, Symbol):
        return ()
    stage, point = nest.stage, cursor.point()
    stream = next(x for x in scalar.loads(stage.value) if x.buffer.name == wish.buffer)
    extents = [axis.extent for axis in stage.reduced]
    done = sym.flatten([point[axis.symbol] for axis in stage.reduced], extents)
    done += host.entered[wish.spread] * sym.product(extents)
    progress = done * sym.ceildiv(PANEL, host.extent(wish.spread))
    columns = stage.axes[-1]
    width = sym.bounds(cursor.remaining()[columns.name].extent)[1]
    fetches = []
    for column in range(0, int(width), PANEL):
        start = {**point, **{axis.symbol: 0 for axis in stage.reduced}}
        start[columns.symbol] += column
        address = sym.substitute(sym.substitute(stream.index[0], start), {ahead: ahead + 1})
        fetches.append(Fetch(stream.buffer, address + progress))
    return tuple(fetches)


def _identity(stage: Stage) -> Scalar:
    assert stage.reducer is not None
    return scalar.identity(stage.reducer, stage.buffer.dtype)


def _combine(reducer: Fn, accumulator: Scalar, term: Scalar) -> Scalar:
    if reducer is Fn.ADD and isinstance(term, scalar.Call) and term.fn is Fn.MUL:
        return scalar.call(Fn.MULADD, *term.args, accumulator)
    return scalar.call(reducer, accumulator, term)
