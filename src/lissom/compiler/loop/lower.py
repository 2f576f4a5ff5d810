"""Spells a schedule out as loop nests."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Mapping, Sequence

from lissom.compiler import sym
from lissom.compiler.loop.cost import cycles
from lissom.compiler.loop.groups import item_of
from lissom.compiler.loop.place import (
    MAX_FIXED_EXTENT,
    Inner,
    Place,
    Storage,
    bare_loops,
    branch,
    loop_symbol,
    named_part,
    one_loop,
)
from lissom.compiler.loop.prefetch import fetches, warming
from lissom.compiler.loop.regions import Cursor, Region, Span, interior, required_regions, whole
from lissom.compiler.loop.scalar import Buffer, dims, loads, walk
from lissom.compiler.loop.schedule import Kind, Nest, Schedule
from lissom.compiler.loop.statements import (
    Allocate,
    Barrier,
    Body,
    If,
    Let,
    Parallel,
    Procedure,
    Scope,
    Store,
)
from lissom.compiler.loop.streams import reading_ahead
from lissom.compiler.loop.subtotals import with_subtotals
from lissom.compiler.loop.tile import RegisterTile, identity_of, tile_start
from lissom.compiler.sym import Dim, Shape, Symbol


def lower(schedule: Schedule, *, subtotals: bool = True) -> Procedure:
    """Without `subtotals` the loops only describe the kernel, since long sums would round badly."""
    definition = schedule.definition
    storage = {b: Storage(b, (0,), b.shape) for b in (*definition.inputs, definition.output)}
    roots = [nest for nest in schedule.nests.values() if nest.site is None]
    workspaces = []
    for stage in (nest.stage for nest in roots if nest.stage.buffer not in storage):
        buffer = stage.buffer
        storage[buffer] = _dense(buffer, (0,) * len(buffer.shape), buffer.shape, stage.when)
        workspaces.append(storage[buffer].buffer)
    lowering = _Lowering(schedule, subtotals)
    steps = tuple(lowering.root(nest, storage) for nest in roots) + definition.routine
    return Procedure(
        definition.inputs, definition.output, tuple(workspaces), definition.sizes, steps
    )


def _dense(buffer: Buffer, corner: Shape, shape: Shape, when: Dim = 1) -> Storage:
    return Storage(Buffer(buffer.name, buffer.dtype, (when * sym.product(shape),)), corner, shape)


def _alternating(storage: Storage, iteration: Dim) -> Storage:
    [size] = storage.buffer.shape
    both = dataclasses.replace(storage.buffer, shape=(2 * size,))
    return dataclasses.replace(storage, buffer=both, start=sym.mod(iteration, 2) * size)


def _store(place: Place) -> Body:
    return place.once((Store(*place.target(), place.value()),))


def _if_needed(place: Place, body: Body) -> Body:
    """Skips the part of a stage that starts at `place`, if one test shows that it is not needed."""
    stage, region = place.cursor.nest.stage, place.cursor.region
    if stage.needed is None:
        return body
    tested = sym.symbols(*(dim for node in walk(stage.needed) for dim in dims(node)))
    if any(axis.symbol in tested and region[axis.name].extent != 1 for axis in stage.axes):
        return body
    return (If(place.located(stage.needed), body, is_rare=True),)


class _Lowering:
    def __init__(self, schedule: Schedule, subtotals: bool) -> None:
        self._schedule, self._subtotals = schedule, subtotals

    def root(self, nest: Nest, storage: Mapping[Buffer, Storage]) -> Parallel:
        cursor = Cursor(nest, whole(nest.stage))
        loops = [loop for loop in nest.loops if nest.kind(loop) is Kind.PARALLEL]
        when = nest.stage.when
        tasks: dict[Symbol, Dim] = {} if when == 1 else {loop_symbol(nest, "when", when): when}
        for loop in loops:
            extent = cursor.extent(loop)
            symbol = loop_symbol(nest, loop, extent)
            cursor = cursor.enter(loop, 0 if extent == 1 else symbol)
            if extent != 1:
                tasks[symbol] = extent
        item = item_of(self._schedule, nest)
        body = self._inside(
            Place(cursor, storage, item=item),
            loops[-1] if loops else None,
            lambda place: self._stage(place, nest.loops[len(loops) :]),
        )
        cost = cycles(self._schedule, nest)
        return Parallel(tuple(tasks), tuple(tasks.values()), cost, body, item)

    def _stage(self, place: Place, loops: Sequence[str]) -> Body:
        nest = place.cursor.nest
        if nest.stage.reducer is None:
            testing = dataclasses.replace(place, untested=sym.factors(nest.stage.condition))
            return self._inside(testing, None, lambda at: self._loops(at, loops, _store))
        spatial = [loop for loop in loops if not nest.reduces(loop)]
        tile = tile_start(nest, loops)
        first = min((n for n, loop in enumerate(loops) if nest.reduces(loop)), default=tile)
        if first == tile:
            return self._loops(place, loops[:tile], lambda at: self._tile(at, loops[tile:], False))

        def clear(at: Place) -> Body:
            return at.once((Store(*at.target(), identity_of(nest.stage)),))

        def in_blocks(at: Place) -> Body:
            cleared = bare_loops(at, [loop for loop in loops[first:] if loop in spatial], clear)
            resume = functools.partial(self._tile, loops=loops[tile:], resumes=True)
            return cleared + self._loops(at, loops[first:tile], resume)

        return self._loops(place, loops[:first], in_blocks)

    def _tile(self, place: Place, loops: Sequence[str], resumes: bool) -> Body:
        tile = RegisterTile(place.cursor.nest, loops)

        def tested(conditions: Shape) -> Body:
            testing = dataclasses.replace(place, untested=conditions)
            return self._inside(testing, None, lambda at: self._loops(at, loops, tile.update))

        conditions = sym.factors(tile.stage.condition)
        inside, others = interior(place.cursor, conditions)
        if isinstance(inside, int):
            updates = tested(others if inside else conditions)
        else:
            updates = (If(inside, tested(others), tested(conditions)),)
        if self._subtotals:
            updates = with_subtotals(tile, place, loops, updates)
        finish = tile.finish(place, resumes)
        return (Allocate(tile.registers, Scope.REGISTERS, tile.clear() + updates + finish),)

    def _loops(self, place: Place, loops: Sequence[str], inner: Inner) -> Body:
        if not loops:
            return inner(place)
        body = one_loop(
            place,
            loops[0],
            lambda at: self._inside(at, loops[0], lambda p: self._loops(p, loops[1:], inner)),
        )
        alternate = any(nest.alternates for nest in self._guests(place, loops[0]))
        return body + (Barrier(),) * (alternate and place.is_shared)  # the loop may start again

    def _inside(self, place: Place, loop: str | None, inner: Inner) -> Body:
        """The start of `loop`'s body, or of a stage: branches, producers, prefetches."""
        cursor = place.cursor
        for split in cursor.nest.splits:
            if split.even and split.loop not in cursor.parts and split.outer in cursor.entered:
                return named_part(place, split, lambda at: self._inside(at, loop, inner))
            unnamed = split.even and split.loop not in cursor.entered
            if unnamed and cursor.is_inside(split.loop):
                # The symbol's bound lets later proofs forget the part.
                symbol = loop_symbol(cursor.nest, split.loop, cursor.extent(split.loop))
                body = self._inside(place.at(cursor.enter(split.loop, symbol)), loop, inner)
                return (Let(symbol, cursor.span(split.loop).start, body),)
        for wish in cursor.nest.specialized:
            if wish.loop not in cursor.known and cursor.knows_extent(wish.loop):
                return branch(place, wish, lambda at: self._inside(at, loop, inner))
        for condition in place.untested:
            axes = (*cursor.nest.stage.axes, *cursor.nest.stage.reduced)
            if all(cursor.is_inside(a.name) for a in axes if a.symbol in sym.symbols(condition)):
                rest = tuple(other for other in place.untested if other != condition)
                body = self._inside(dataclasses.replace(place, untested=rest), loop, inner)
                return (If(sym.substitute(condition, cursor.point()), body),)
        if loop is None:
            return inner(place)
        hints = fetches(place, loop) + reading_ahead(cursor, loop)
        hints += warming(place, loop, self._schedule.definition.inputs)
        return hints + self._with_producers(place, loop, inner)

    def _guests(self, place: Place, loop: str) -> list[Nest]:
        here = (place.cursor.nest.stage.name, loop)
        nests = self._schedule.nests.values()
        return [nest for nest in nests if nest.site and (nest.site.host, nest.site.loop) == here]

    def _with_producers(self, place: Place, loop: str, inner: Inner) -> Body:
        if not (nests := self._guests(place, loop)):
            return inner(place)
        regions = required_regions(self._schedule, place.cursor, loop)
        owned = {n.stage.buffer: self._task_storage(n, regions[n.stage]) for n in nests}
        for buffer in (nest.stage.buffer for nest in nests if nest.alternates):
            owned[buffer] = _alternating(owned[buffer], place.cursor.entered[loop])
        storage = {**place.storage, **owned}
        body: Body = ()
        wait: Body = (Barrier(),) * place.is_shared
        unfinished: set[Buffer] = set()
        for nest in nests:
            if not unfinished.isdisjoint(self._reads(nest)):
                body, unfinished = body + wait, set()
            cursor = Cursor(nest, regions[nest.stage], place.cursor)
            start = dataclasses.replace(place, cursor=cursor, storage=storage, untested=())
            stage = self._inside(start, None, functools.partial(self._stage, loops=nest.loops))
            body += _if_needed(start, stage)
            unfinished.add(nest.stage.buffer)
        body += wait + inner(dataclasses.replace(place, storage=storage))
        is_repeated = place.cursor.nest.kind(loop) is not Kind.PARALLEL
        if is_repeated and not all(nest.alternates for nest in nests):
            body += wait  # before the next iteration writes over them
        for item in reversed(owned.values()):
            body = (Allocate(item.buffer, Scope.GROUP if place.is_shared else Scope.TASK, body),)
        return body

    def _reads(self, nest: Nest) -> set[Buffer]:
        """With those of the stages that are computed inside it."""
        nests = self._schedule.nests.values()
        guests = (x for x in nests if x.site and x.site.host == nest.stage.name)
        return {load.buffer for load in loads(nest.stage.value)}.union(*map(self._reads, guests))

    def _task_storage(self, nest: Nest, region: Region) -> Storage:
        spans = [region[axis.name] for axis in nest.stage.axes]
        shape = [
            self._capacity(span, axis.extent)
            for span, axis in zip(spans, nest.stage.axes, strict=True)
        ]
        for number, axis in enumerate(nest.stage.axes):
            lanes = nest.leaves(axis.name)[-1]
            if nest.kind(lanes) is Kind.VECTOR:
                # A row's last vector is stored whole, and an uneven split may start it anywhere.
                width = int(nest.limit(lanes))
                splits = [s for s in nest.splits if nest.leaves(s.inner)[-1] == lanes]
                evenly = all(s.factor % width == 0 and not s.even for s in splits)
                shape[number] = sym.round_up(shape[number], width) + (0 if evenly else width)
        return _dense(nest.stage.buffer, tuple(span.start for span in spans), tuple(shape))

    def _capacity(self, span: Span, size: Dim) -> Dim:
        """Room for `span` in every iteration."""
        if sym.symbols(span.extent).issubset(self._schedule.definition.sizes):
            return sym.maximum(span.extent, 0)
        most = sym.bounds(span.extent)[1]
        return int(most) if most <= MAX_FIXED_EXTENT else size
