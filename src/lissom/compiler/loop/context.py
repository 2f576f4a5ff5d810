"""A place in the loop nest being built, and the loops and branches that lead further in."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from lissom.compiler import sym
from lissom.compiler.loop import scalar, work_groups
from lissom.compiler.loop.regions import Cursor, Span
from lissom.compiler.loop.scalar import Buffer, Scalar
from lissom.compiler.loop.schedule import LoopKind, Nest, ScheduleError, Specialize, Split
from lissom.compiler.loop.statements import ONLY_ITEM, Body, For, If, Let
from lissom.compiler.sym import Dim, Shape, Symbol

MAX_FIXED_EXTENT = 1 << 20
"""A larger bound only says that the extent is some size."""
IN_REGISTERS = (LoopKind.UNROLLED, LoopKind.INTERLEAVED, LoopKind.VECTOR)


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
class LoweringContext:
    """Where statements are being made: the loops around, the buffers, the conditions to test."""

    cursor: Cursor
    storage: Mapping[Buffer, Storage]
    pending_tests: Shape = ()
    item: Symbol = ONLY_ITEM
    is_divergent: bool = False
    """Whether it is inside a spread loop, where the items of a group go their own ways."""

    @property
    def is_converged(self) -> bool:
        """Whether several items run this code together."""
        return self.item != ONLY_ITEM and not self.is_divergent

    def on_one_item(self, body: Body) -> Body:
        """For one item alone, where no loop has told them apart."""
        return work_groups.only_if(sym.at_least(0, self.item), body) if self.is_converged else body

    def at(self, cursor: Cursor) -> LoweringContext:
        return dataclasses.replace(self, cursor=cursor)

    def value(self) -> Scalar:
        return self.instantiate(self.cursor.nest.stage.value)

    def instantiate(self, formula: Scalar) -> Scalar:
        """A formula of the stage, at the cursor's point and with flat addresses."""
        point = self.cursor.point()

        def flatten(node: Scalar) -> Scalar:
            if not isinstance(node, scalar.Load):
                return node
            storage = self.storage[node.buffer]
            return scalar.load(storage.buffer, (storage.address(node.index),))

        value = scalar.map_dims(formula, lambda d: sym.substitute(d, point))
        return scalar.transform(value, flatten)

    def target(self) -> tuple[Buffer, Dim]:
        stage, point = self.cursor.nest.stage, self.cursor.point()
        storage = self.storage[stage.buffer]
        return storage.buffer, storage.address(
            tuple(sym.substitute(i, point) for i in stage.position)
        )


Inner: TypeAlias = Callable[[LoweringContext], Body]


def loop_symbol(nest: Nest, loop: str, extent: Dim) -> Symbol:
    return sym.index_symbol(f"{nest.stage.name}_{loop}", extent)


def lower_loop(context: LoweringContext, loop: str, inner: Inner) -> Body:
    cursor = context.cursor
    nest, extent = cursor.nest, cursor.extent(loop)
    if nest.kind(loop) is LoopKind.ITEM:
        return _item_loop(context, loop, inner)
    if extent == 1:
        return inner(context.at(cursor.enter(loop, 0)))
    symbol, kind = loop_symbol(nest, loop, extent), nest.kind(loop)
    body = inner(context.at(cursor.enter(loop, symbol)))
    indexes_registers = nest.stage.reducer is not None and not nest.reduces(loop)
    if kind is LoopKind.UNROLLED and not isinstance(extent, int) and not indexes_registers:
        kind = LoopKind.SERIAL
    return (For(symbol, extent, body, kind, int(nest.limit(loop)) if kind in IN_REGISTERS else 0),)


def _item_loop(context: LoweringContext, loop: str, inner: Inner) -> Body:
    cursor = context.cursor
    nest, extent = cursor.nest, cursor.extent(loop)
    if context.is_divergent and not any(
        x in cursor.entered for x in work_groups.spread_loops(nest)
    ):
        raise ScheduleError(f"{nest.stage.name} is spread, inside a loop that is spread too")
    symbol, at = loop_symbol(nest, loop, extent), work_groups.position(nest, loop, context.item)
    entered = cursor.enter(loop, 0 if extent == 1 else symbol)
    body = inner(dataclasses.replace(context, cursor=entered, is_divergent=True))
    named = body if extent == 1 else (Let(symbol, at, body),)
    return work_groups.only_if(sym.at_least(extent - 1, at), named)


def bind_even_part(context: LoweringContext, split: Split, inner: Inner) -> Body:
    """`inner` with symbols for the part, whose formulas would burden every index."""
    cursor = context.cursor
    part, whole = cursor.part(split), cursor.extent(split.loop)
    names = part
    if sym.symbols(*part):
        start = loop_symbol(cursor.nest, f"{split.loop}_start", whole)
        names = Span(
            start, Symbol(f"{start.name}_for", 1, sym.minimum(split.factor, whole - start))
        )
    body = inner(context.at(dataclasses.replace(cursor, parts={**cursor.parts, split.loop: names})))
    for name, value in reversed(list(zip(names, part, strict=True))):
        body = (Let(name, value, body),) if isinstance(name, Symbol) else body
    return body


def lower_plain_loops(context: LoweringContext, loops: Sequence[str], inner: Inner) -> Body:
    """Loops in which no producer is computed."""
    if not loops:
        return inner(context)
    return lower_loop(context, loops[0], lambda at: lower_plain_loops(at, loops[1:], inner))


def specialize(context: LoweringContext, step: Specialize, inner: Inner) -> Body:
    """`inner` once for each extent of the loop that gets its own code, the largest first."""
    extent = context.cursor.extent(step.loop)

    def case(value: Dim) -> Body:
        return inner(context.at(context.cursor.assume(step.loop, value)))

    low, high = sym.bounds(extent)
    if high > MAX_FIXED_EXTENT:
        return case(extent)
    values = sym.possible_values(extent)
    if values is None or (len(values) > 2 and not step.every):
        multiple = sym.common_divisor(extent)
        values = [v for v in range(int(high), int(max(low, 1)) - 1, -1) if v % multiple == 0]
        values = values if step.every else values[:1]
        # The range leaves out extents below 1, for which there is nothing to do.
        body = () if step.every else case(sym.minimum(extent, int(high) - multiple))
    else:
        body = case(values.pop()) if values else ()
    for value in reversed(values):
        body = (If(sym.at_least(extent, value), case(value), body),)
    return body
