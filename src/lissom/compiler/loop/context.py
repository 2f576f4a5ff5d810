"""The state of lowering at one point in a loop nest, and the lowering of single loops."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from lissom.compiler import sym
from lissom.compiler.loop import scalar, work_groups
from lissom.compiler.loop.regions import Cursor, Span
from lissom.compiler.loop.scalar import Buffer, Scalar
from lissom.compiler.loop.schedule import Nest, ScheduleError, Specialize, Split
from lissom.compiler.loop.statements import (
    IN_REGISTERS,
    ONLY_ITEM,
    Body,
    For,
    If,
    Let,
    LoopKind,
    only_if,
)
from lissom.compiler.sym import Dim, Shape, Symbol

MAX_FIXED_EXTENT = 1 << 20
"""An extent with a larger bound is treated as unbounded."""


@dataclass(frozen=True)
class Storage:
    """The flat buffer that holds the part of a stage that begins at `corner`."""

    buffer: Buffer
    corner: Shape
    shape: Shape
    start: Dim = 0

    def address(self, index: Shape) -> Dim:
        inside = [i - c for i, c in zip(index, self.corner, strict=True)]
        return self.start + sym.flatten(inside, self.shape)


@dataclass(frozen=True)
class Context:
    """The enclosing loops, the buffers in scope, and the conditions that are still untested."""

    cursor: Cursor
    storage: Mapping[Buffer, Storage]
    pending_tests: Shape = ()
    item: Symbol = ONLY_ITEM
    is_divergent: bool = False
    """Whether it is inside a spread loop, where work-items take different iterations."""
    is_first_use: Dim = 1
    """Whether the task must compute the stages that a thread keeps."""

    @property
    def is_converged(self) -> bool:
        """Whether all items of a work-group, of more than one, run this code together."""
        return self.item != ONLY_ITEM and not self.is_divergent

    def on_one_item(self, body: Body) -> Body:
        """Guards `body`, if the whole work-group is here, so that only one item runs it."""
        return only_if(sym.at_least(0, self.item), body) if self.is_converged else body

    def at(self, cursor: Cursor) -> Context:
        return Context(
            cursor,
            self.storage,
            self.pending_tests,
            self.item,
            self.is_divergent,
            self.is_first_use,
        )

    def value(self) -> Scalar:
        return self.instantiate(self.cursor.nest.stage.value)

    def instantiate(self, formula: Scalar) -> Scalar:
        """A formula of the stage, at the cursor's point and with flat addresses."""
        point = self.cursor.point()

        def place(node: Scalar) -> Scalar:
            if not isinstance(node, scalar.Load):
                return scalar.substitute_own(node, point)
            storage = self.storage[node.buffer]
            index = tuple([sym.substitute(i, point) for i in node.index])
            return scalar.load(storage.buffer, (storage.address(index),))

        return scalar.transform(formula, place)

    def target(self) -> tuple[Buffer, Dim]:
        stage, point = self.cursor.nest.stage, self.cursor.point()
        storage = self.storage[stage.buffer]
        return storage.buffer, storage.address(
            tuple(sym.substitute(i, point) for i in stage.position)
        )


Inner: TypeAlias = Callable[[Context], Body]


def loop_symbol(nest: Nest, loop: str, extent: Dim) -> Symbol:
    return sym.index_symbol(f"{nest.stage.name}_{loop}", extent)


def lower_loop(ctx: Context, loop: str, inner: Inner) -> Body:
    cursor = ctx.cursor
    nest, extent = cursor.nest, cursor.extent(loop)
    if nest.kind(loop) is LoopKind.ITEM:
        return _item_loop(ctx, loop, inner)
    if extent == 1:
        return inner(ctx.at(cursor.enter(loop, 0)))
    symbol, kind = loop_symbol(nest, loop, extent), nest.kind(loop)
    body = inner(ctx.at(cursor.enter(loop, symbol)))
    indexes_registers = nest.stage.reducer is not None and not nest.reduces(loop)
    if kind is LoopKind.UNROLLED and not isinstance(extent, int) and not indexes_registers:
        kind = LoopKind.SERIAL
    return (For(symbol, extent, body, kind, cursor.limit(loop) if kind in IN_REGISTERS else 0),)


def _item_loop(ctx: Context, loop: str, inner: Inner) -> Body:
    cursor = ctx.cursor
    nest, extent = cursor.nest, cursor.extent(loop)
    if ctx.is_divergent and cursor.entered.keys().isdisjoint(nest.loops_of(LoopKind.ITEM)):
        raise ScheduleError(f"{nest.stage.name} is spread, inside a loop that is spread too")
    symbol, at = loop_symbol(nest, loop, extent), work_groups.position(nest, loop, ctx.item)
    entered = cursor.enter(loop, 0 if extent == 1 else symbol)
    body = inner(dataclasses.replace(ctx, cursor=entered, is_divergent=True))
    named = body if extent == 1 else (Let(symbol, at, body),)
    return only_if(sym.at_least(extent - 1, at), named)


def bind_even_part(ctx: Context, split: Split, inner: Inner) -> Body:
    """Names the start and extent of an even split's part, to keep indices in `inner` short."""
    cursor = ctx.cursor
    part, whole = cursor.part(split), cursor.extent(split.loop)
    names = part
    if sym.symbols(*part):
        start = loop_symbol(cursor.nest, f"{split.loop}_start", whole)
        names = Span(
            start, Symbol(f"{start.name}_for", 1, sym.minimum(split.factor, whole - start))
        )
    body = inner(ctx.at(dataclasses.replace(cursor, parts={**cursor.parts, split.loop: names})))
    for name, value in reversed(list(zip(names, part, strict=True))):
        body = (Let(name, value, body),) if isinstance(name, Symbol) else body
    return body


def plain_loops(ctx: Context, loops: Sequence[str], inner: Inner) -> Body:
    """Lowers `loops` without their producers, specialisations or prefetches."""
    if not loops:
        return inner(ctx)
    return lower_loop(ctx, loops[0], lambda at: plain_loops(at, loops[1:], inner))


def specialize(ctx: Context, step: Specialize, inner: Inner) -> Body:
    """`inner` once for each extent of the loop that gets its own code, the largest first."""
    nest, host, extent = ctx.cursor.nest, ctx.cursor.parent, ctx.cursor.extent(step.loop)

    def case(value: Dim) -> Body:
        return inner(ctx.at(ctx.cursor.assume(step.loop, value)))

    low, high = sym.bounds(extent)
    if high > MAX_FIXED_EXTENT:
        return case(extent)
    values = sym.possible_values(extent)
    if values is None or (len(values) > 2 and not step.every):
        multiple = sym.common_divisor(extent)
        values = [v for v in range(int(high), int(max(low, 1)) - 1, -1) if v % multiple == 0]
        if len(values) > 2 and not step.every:
            if host and host.is_in_remainder and high < nest.limit(step.loop):
                return case(extent)  # No extent is more likely than the others.
            values, body = values[:1], case(sym.minimum(extent, int(high) - multiple))
        else:
            # The range leaves out extents below 1, for which only a reduction has a result.
            body = case(0) if low < 1 and nest.reduces(nest.leaves(step.loop)[0]) else ()
    else:
        body = case(values.pop()) if values else ()
    for value in reversed(values):
        body = (If(sym.at_least(extent, value), case(value), body),)
    return body
