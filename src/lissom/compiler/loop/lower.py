"""Lowers a schedule to loop nests."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Mapping, Sequence

from lissom.compiler import sym
from lissom.compiler.loop.context import (
    MAX_FIXED_EXTENT,
    Context,
    Inner,
    Storage,
    bind_even_part,
    loop_symbol,
    lower_loop,
    plain_loops,
    specialize,
)
from lissom.compiler.loop.cost import cycles
from lissom.compiler.loop.prefetch import prefetch_hints
from lissom.compiler.loop.regions import Cursor, Region, Span, interior, required_regions, whole
from lissom.compiler.loop.register_tile import RegisterTile, identity_of, tile_start
from lissom.compiler.loop.scalar import Buffer, symbols
from lissom.compiler.loop.schedule import Nest, Schedule
from lissom.compiler.loop.statements import (
    Allocate,
    Barrier,
    Body,
    If,
    Let,
    LoopKind,
    Parallel,
    Procedure,
    Scope,
    Store,
)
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
    workspaces = [*definition.more_outputs, *definition.explicit_workspaces]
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


def _store(ctx: Context) -> Body:
    return ctx.on_one_item((Store(*ctx.target(), ctx.value()),))


def _if_needed(ctx: Context, body: Body) -> Body:
    """Skips this region of a stage, if one test shows that none of it is `needed`."""
    stage, region = ctx.cursor.nest.stage, ctx.cursor.region
    if stage.needed is None:
        return body
    tested = symbols(stage.needed)
    if any(axis.symbol in tested and region[axis.name].extent != 1 for axis in stage.axes):
        return body
    return (If(ctx.instantiate(stage.needed), body, is_rare=True),)


class _Lowering:
    def __init__(self, schedule: Schedule, compensated: bool) -> None:
        self._schedule, self._compensated = schedule, compensated

    def root(self, nest: Nest, storage: Mapping[Buffer, Storage]) -> Parallel:
        cursor = Cursor(nest, whole(nest.stage))
        loops = nest.loops_of(LoopKind.PARALLEL)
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
            Context(cursor, storage, item=item),
            loops[-1] if loops else None,
            lambda ctx: self._stage(ctx, nest.loops[len(loops) :]),
        )
        cost = cycles(self._schedule, nest)
        return Parallel(tuple(tasks), tuple(tasks.values()), cost, body, item)

    def _stage(self, ctx: Context, loops: Sequence[str]) -> Body:
        nest = ctx.cursor.nest
        if nest.stage.reducer is None:
            testing = dataclasses.replace(ctx, pending_tests=sym.factors(nest.stage.condition))
            return self._inside(testing, None, lambda at: self._loops(at, loops, _store))
        spatial = [loop for loop in loops if not nest.reduces(loop)]
        tile = tile_start(nest, loops)
        first = min((n for n, loop in enumerate(loops) if nest.reduces(loop)), default=tile)
        if first == tile:
            return self._loops(ctx, loops[:tile], lambda at: self._tile(at, loops[tile:], False))

        def clear(at: Context) -> Body:
            return at.on_one_item((Store(*at.target(), identity_of(nest.stage)),))

        def in_blocks(at: Context) -> Body:
            cleared = plain_loops(at, [loop for loop in loops[first:] if loop in spatial], clear)
            resume = functools.partial(self._tile, loops=loops[tile:], resumes=True)
            return cleared + self._loops(at, loops[first:tile], resume)

        return self._loops(ctx, loops[:first], in_blocks)

    def _tile(self, ctx: Context, loops: Sequence[str], resumes: bool) -> Body:
        tile = RegisterTile(ctx.cursor, loops)

        def tested(conditions: Shape) -> Body:
            testing = dataclasses.replace(ctx, pending_tests=conditions)
            return self._inside(testing, None, lambda at: self._loops(at, loops, tile.update))

        conditions = sym.factors(tile.stage.condition)
        inside, others = interior(ctx.cursor, conditions)
        if isinstance(inside, int):
            updates = tested(others if inside else conditions)
        else:
            updates = (If(inside, tested(others), tested(conditions)),)
        if self._compensated:
            updates = with_compensation(tile, ctx, loops, updates)
        finish = tile.finish(ctx, resumes)
        return (Allocate(tile.registers, Scope.REGISTERS, tile.clear() + updates + finish),)

    def _loops(self, ctx: Context, loops: Sequence[str], inner: Inner) -> Body:
        if not loops:
            return inner(ctx)
        body = lower_loop(
            ctx,
            loops[0],
            lambda at: self._inside(at, loops[0], lambda p: self._loops(p, loops[1:], inner)),
        )
        alternates = any(nest.alternates for nest in self._producers_at(ctx, loops[0]))
        # If the loop starts again, it overwrites a buffer that some items may still be reading.
        return body + (Barrier(),) * (alternates and ctx.is_converged)

    def _inside(self, ctx: Context, loop: str | None, inner: Inner) -> Body:
        """The start of `loop`'s body, or of a stage: branches, producers, prefetches."""
        cursor = ctx.cursor
        for split in cursor.nest.splits:
            if split.even and split.loop not in cursor.parts and split.outer in cursor.entered:
                return bind_even_part(ctx, split, lambda at: self._inside(at, loop, inner))
            unnamed = split.even and split.loop not in cursor.entered
            if unnamed and cursor.is_inside(split.loop):
                # With a bounded symbol for the loop, later proofs need not expand the part.
                symbol = loop_symbol(cursor.nest, split.loop, cursor.extent(split.loop))
                body = self._inside(ctx.at(cursor.enter(split.loop, symbol)), loop, inner)
                return (Let(symbol, cursor.span(split.loop).start, body),)
        for step in cursor.nest.specialized:
            if step.loop not in cursor.known and cursor.knows_extent(step.loop):
                return specialize(ctx, step, lambda at: self._inside(at, loop, inner))
        for condition in ctx.pending_tests:
            axes = cursor.nest.stage.all_axes
            if all(cursor.is_inside(a.name) for a in axes if a.symbol in sym.symbols(condition)):
                rest = tuple(other for other in ctx.pending_tests if other != condition)
                body = self._inside(dataclasses.replace(ctx, pending_tests=rest), loop, inner)
                return (If(sym.substitute(condition, cursor.point()), body),)
        if loop is None:
            return inner(ctx)
        hints = prefetch_hints(ctx, loop, self._schedule.definition.inputs)
        return hints + self._with_producers(ctx, loop, inner)

    def _producers_at(self, ctx: Context, loop: str) -> list[Nest]:
        here = (ctx.cursor.nest.stage.name, loop)
        nests = self._schedule.nests.values()
        return [nest for nest in nests if nest.site and (nest.site.host, nest.site.loop) == here]

    def _with_producers(self, ctx: Context, loop: str, inner: Inner) -> Body:
        if not (nests := self._producers_at(ctx, loop)):
            return inner(ctx)
        regions = required_regions(self._schedule, ctx.cursor, loop)
        owned = {n.stage.buffer: self._task_storage(n, regions[n.stage]) for n in nests}
        for buffer in (nest.stage.buffer for nest in nests if nest.alternates):
            owned[buffer] = _alternating(owned[buffer], ctx.cursor.entered[loop])
        storage = {**ctx.storage, **owned}
        body: Body = ()
        wait: Body = (Barrier(),) * ctx.is_converged
        unfinished: set[Buffer] = set()
        for nest in nests:
            if not unfinished.isdisjoint(self._reads(nest)):
                body, unfinished = body + wait, set()
            cursor = Cursor(nest, regions[nest.stage], ctx.cursor)
            start = dataclasses.replace(ctx, cursor=cursor, storage=storage, pending_tests=())
            stage = self._inside(start, None, functools.partial(self._stage, loops=nest.loops))
            body += _if_needed(start, stage)
            unfinished.add(nest.stage.buffer)
        body += wait + inner(dataclasses.replace(ctx, storage=storage))
        is_repeated = ctx.cursor.nest.kind(loop) is not LoopKind.PARALLEL
        if is_repeated and not all(nest.alternates for nest in nests):
            body += wait  # before the next iteration writes over them
        for item in reversed(owned.values()):
            body = (Allocate(item.buffer, Scope.GROUP if ctx.is_converged else Scope.TASK, body),)
        return body

    def _reads(self, nest: Nest) -> set[Buffer]:
        """The buffers that `nest` reads, including through the stages computed inside it."""
        nests = self._schedule.nests.values()
        inside = (x for x in nests if x.site and x.site.host == nest.stage.name)
        return nest.stage.sources.union(*map(self._reads, inside))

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
        """An extent that holds `span` in every iteration."""
        if sym.symbols(span.extent).issubset(self._schedule.definition.sizes):
            return sym.maximum(span.extent, 0)
        most = sym.bounds(span.extent)[1]
        return int(most) if most <= MAX_FIXED_EXTENT else size
