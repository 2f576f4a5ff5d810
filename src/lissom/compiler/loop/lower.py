"""Spells a schedule out as loop nests."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Mapping, Sequence

from lissom.compiler import sym
from lissom.compiler.loop.context import (
    MAX_FIXED_EXTENT,
    Inner,
    LoweringContext,
    Storage,
    bind_even_part,
    loop_symbol,
    lower_loop,
    lower_plain_loops,
    specialize,
)
from lissom.compiler.loop.cost import cycles
from lissom.compiler.loop.prefetch import fetches, warming
from lissom.compiler.loop.regions import Cursor, Region, Span, interior, required_regions, whole
from lissom.compiler.loop.register_tile import RegisterTile, identity_of, tile_start
from lissom.compiler.loop.scalar import Buffer, dims, loads, walk
from lissom.compiler.loop.schedule import LoopKind, Nest, Schedule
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
from lissom.compiler.loop.summation import with_compensation
from lissom.compiler.loop.work_groups import item_of
from lissom.compiler.sym import Dim, Shape, Symbol


def lower(schedule: Schedule, *, compensated: bool = True) -> Procedure:
    """The procedure that `schedule` describes.

    Without `compensated`, long sums round badly, so the loops only serve to identify the kernel.
    """
    definition = schedule.definition
    storage = {b: Storage(b, (0,), b.shape) for b in (*definition.inputs, definition.output)}
    roots = [nest for nest in schedule.nests.values() if nest.site is None]
    workspaces = []
    for stage in (nest.stage for nest in roots if nest.stage.buffer not in storage):
        buffer = stage.buffer
        storage[buffer] = _dense(buffer, (0,) * len(buffer.shape), buffer.shape, stage.when)
        workspaces.append(storage[buffer].buffer)
    lowering = _Lowering(schedule, compensated)
    steps = tuple(lowering.root(nest, storage) for nest in roots) + definition.explicit_loops
    return Procedure(
        definition.inputs, definition.output, tuple(workspaces), definition.sizes, steps
    )


def _dense(buffer: Buffer, corner: Shape, shape: Shape, when: Dim = 1) -> Storage:
    return Storage(Buffer(buffer.name, buffer.dtype, (when * sym.product(shape),)), corner, shape)


def _alternating(storage: Storage, iteration: Dim) -> Storage:
    [size] = storage.buffer.shape
    both = dataclasses.replace(storage.buffer, shape=(2 * size,))
    return dataclasses.replace(storage, buffer=both, start=sym.mod(iteration, 2) * size)


def _store(context: LoweringContext) -> Body:
    return context.on_one_item((Store(*context.target(), context.value()),))


def _if_needed(context: LoweringContext, body: Body) -> Body:
    """Skips this region of a stage, if one test shows that none of it is `needed`."""
    stage, region = context.cursor.nest.stage, context.cursor.region
    if stage.needed is None:
        return body
    tested = sym.symbols(*(dim for node in walk(stage.needed) for dim in dims(node)))
    if any(axis.symbol in tested and region[axis.name].extent != 1 for axis in stage.axes):
        return body
    return (If(context.instantiate(stage.needed), body, is_rare=True),)


class _Lowering:
    def __init__(self, schedule: Schedule, compensated: bool) -> None:
        self._schedule, self._compensated = schedule, compensated

    def root(self, nest: Nest, storage: Mapping[Buffer, Storage]) -> Parallel:
        cursor = Cursor(nest, whole(nest.stage))
        loops = [loop for loop in nest.loops if nest.kind(loop) is LoopKind.PARALLEL]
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
            LoweringContext(cursor, storage, item=item),
            loops[-1] if loops else None,
            lambda context: self._stage(context, nest.loops[len(loops) :]),
        )
        cost = cycles(self._schedule, nest)
        return Parallel(tuple(tasks), tuple(tasks.values()), cost, body, item)

    def _stage(self, context: LoweringContext, loops: Sequence[str]) -> Body:
        nest = context.cursor.nest
        if nest.stage.reducer is None:
            testing = dataclasses.replace(context, pending_tests=sym.factors(nest.stage.condition))
            return self._inside(testing, None, lambda at: self._loops(at, loops, _store))
        spatial = [loop for loop in loops if not nest.reduces(loop)]
        tile = tile_start(nest, loops)
        first = min((n for n, loop in enumerate(loops) if nest.reduces(loop)), default=tile)
        if first == tile:
            return self._loops(
                context, loops[:tile], lambda at: self._tile(at, loops[tile:], False)
            )

        def clear(at: LoweringContext) -> Body:
            return at.on_one_item((Store(*at.target(), identity_of(nest.stage)),))

        def in_blocks(at: LoweringContext) -> Body:
            cleared = lower_plain_loops(
                at, [loop for loop in loops[first:] if loop in spatial], clear
            )
            resume = functools.partial(self._tile, loops=loops[tile:], resumes=True)
            return cleared + self._loops(at, loops[first:tile], resume)

        return self._loops(context, loops[:first], in_blocks)

    def _tile(self, context: LoweringContext, loops: Sequence[str], resumes: bool) -> Body:
        tile = RegisterTile(context.cursor.nest, loops)

        def tested(conditions: Shape) -> Body:
            testing = dataclasses.replace(context, pending_tests=conditions)
            return self._inside(testing, None, lambda at: self._loops(at, loops, tile.update))

        conditions = sym.factors(tile.stage.condition)
        inside, others = interior(context.cursor, conditions)
        if isinstance(inside, int):
            updates = tested(others if inside else conditions)
        else:
            updates = (If(inside, tested(others), tested(conditions)),)
        if self._compensated:
            updates = with_compensation(tile, context, loops, updates)
        finish = tile.finish(context, resumes)
        return (Allocate(tile.registers, Scope.REGISTERS, tile.clear() + updates + finish),)

    def _loops(self, context: LoweringContext, loops: Sequence[str], inner: Inner) -> Body:
        if not loops:
            return inner(context)
        body = lower_loop(
            context,
            loops[0],
            lambda at: self._inside(at, loops[0], lambda p: self._loops(p, loops[1:], inner)),
        )
        alternate = any(nest.alternates for nest in self._producers_at(context, loops[0]))
        return body + (Barrier(),) * (
            alternate and context.is_converged
        )  # the loop may start again

    def _inside(self, context: LoweringContext, loop: str | None, inner: Inner) -> Body:
        """The start of `loop`'s body, or of a stage: branches, producers, prefetches."""
        cursor = context.cursor
        for split in cursor.nest.splits:
            if split.even and split.loop not in cursor.parts and split.outer in cursor.entered:
                return bind_even_part(context, split, lambda at: self._inside(at, loop, inner))
            unnamed = split.even and split.loop not in cursor.entered
            if unnamed and cursor.is_inside(split.loop):
                # The symbol's bound lets later proofs forget the part.
                symbol = loop_symbol(cursor.nest, split.loop, cursor.extent(split.loop))
                body = self._inside(context.at(cursor.enter(split.loop, symbol)), loop, inner)
                return (Let(symbol, cursor.span(split.loop).start, body),)
        for step in cursor.nest.specialized:
            if step.loop not in cursor.known and cursor.knows_extent(step.loop):
                return specialize(context, step, lambda at: self._inside(at, loop, inner))
        for condition in context.pending_tests:
            axes = (*cursor.nest.stage.axes, *cursor.nest.stage.reduced)
            if all(cursor.is_inside(a.name) for a in axes if a.symbol in sym.symbols(condition)):
                rest = tuple(other for other in context.pending_tests if other != condition)
                body = self._inside(dataclasses.replace(context, pending_tests=rest), loop, inner)
                return (If(sym.substitute(condition, cursor.point()), body),)
        if loop is None:
            return inner(context)
        hints = fetches(context, loop) + reading_ahead(cursor, loop)
        hints += warming(context, loop, self._schedule.definition.inputs)
        return hints + self._with_producers(context, loop, inner)

    def _producers_at(self, context: LoweringContext, loop: str) -> list[Nest]:
        here = (context.cursor.nest.stage.name, loop)
        nests = self._schedule.nests.values()
        return [nest for nest in nests if nest.site and (nest.site.host, nest.site.loop) == here]

    def _with_producers(self, context: LoweringContext, loop: str, inner: Inner) -> Body:
        if not (nests := self._producers_at(context, loop)):
            return inner(context)
        regions = required_regions(self._schedule, context.cursor, loop)
        owned = {n.stage.buffer: self._task_storage(n, regions[n.stage]) for n in nests}
        for buffer in (nest.stage.buffer for nest in nests if nest.alternates):
            owned[buffer] = _alternating(owned[buffer], context.cursor.entered[loop])
        storage = {**context.storage, **owned}
        body: Body = ()
        wait: Body = (Barrier(),) * context.is_converged
        unfinished: set[Buffer] = set()
        for nest in nests:
            if not unfinished.isdisjoint(self._reads(nest)):
                body, unfinished = body + wait, set()
            cursor = Cursor(nest, regions[nest.stage], context.cursor)
            start = dataclasses.replace(context, cursor=cursor, storage=storage, pending_tests=())
            stage = self._inside(start, None, functools.partial(self._stage, loops=nest.loops))
            body += _if_needed(start, stage)
            unfinished.add(nest.stage.buffer)
        body += wait + inner(dataclasses.replace(context, storage=storage))
        is_repeated = context.cursor.nest.kind(loop) is not LoopKind.PARALLEL
        if is_repeated and not all(nest.alternates for nest in nests):
            body += wait  # before the next iteration writes over them
        for item in reversed(owned.values()):
            body = (
                Allocate(item.buffer, Scope.GROUP if context.is_converged else Scope.TASK, body),
            )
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
            if nest.kind(lanes) is LoopKind.VECTOR:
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
