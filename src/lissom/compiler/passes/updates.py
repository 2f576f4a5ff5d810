"""Keeps an update of a tensor as cheap as the part that changes."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Iterator, Mapping

from lissom.compiler import sym
from lissom.compiler.graph.buffers import Strided
from lissom.compiler.graph.builder import Builder, Rule
from lissom.compiler.graph.ir import Block, Node, Value
from lissom.compiler.graph.op import TensorOp
from lissom.compiler.ops import (
    Concat,
    Gather,
    GatherElements,
    GatherND,
    Insert,
    Reshape,
    Scatter,
    Slice,
)
from lissom.compiler.sym import Dim, Shape

_PARTIAL_READS = Slice | Gather | GatherElements | GatherND


def before_reshapes(x: Value) -> Value:
    while isinstance(x.op, Reshape):
        [x] = x.inputs
    return x


def with_late_updates(block: Block) -> Block:
    """Moves each update, and the work on its result, behind the reads of parts of the old tensor.

    A graph may list them in either order, but only this one lets the update run in place.
    """
    reads = (x for x in enumerate(block.nodes) if isinstance(x[1].op, _PARTIAL_READS))
    last_read = {before_reshapes(node.inputs[0]): number for number, node in reads}
    nodes: list[Node] = []
    waiting: dict[Node, None] = {}
    until = -1
    for number, node in enumerate(block.nodes):
        is_update = isinstance(node.op, Insert | Scatter)
        read_at = last_read.get(before_reshapes(node.inputs[0]), -1) if is_update else -1
        if read_at > number or any(x.node in waiting for x in node.reads()):
            waiting[node] = None
            # Later nodes may rely on a check, or on a size that is found, so those end the wait.
            until = max(until, read_at) if isinstance(node.op, TensorOp) else number
        else:
            nodes.append(node)
        if number >= until:
            nodes += waiting
            waiting.clear()
    is_same = tuple(nodes) == block.nodes
    return block if is_same else Block(block.params, tuple(nodes), block.results)


def late_reads(block: Block, kernels: Mapping[Node, Iterable[Node]]) -> Iterator[Value]:
    """The parts of a tensor that are taken before its update, but that fusion would read after it.

    The old tensor would then have to be copied whole, so these parts get kernels of their own.
    `kernels` has the members of each kernel, by its last node.
    """
    position = {node: number for number, node in enumerate(block.nodes)}
    updates = (node for node in reversed(block.nodes) if isinstance(node.op, Insert | Scatter))
    updated_at = {before_reshapes(node.inputs[0]): position[node] for node in updates}
    for last, members in kernels.items() if updated_at else ():
        reads: dict[Value, Value] = {}  # each with the tensor in memory that it is a part of
        parts = (node for node in members if isinstance(node.op, _PARTIAL_READS))
        for node in sorted(parts, key=position.__getitem__):
            source = before_reshapes(node.inputs[0])
            whole = reads.get(source, source)
            if position[node] < updated_at.get(whole, -1) <= position[last]:
                reads[node.output] = whole
        # Of a slice of a slice, only the smaller is needed.
        larger = {before_reshapes(x.inputs[0]) for x in reads}
        yield from (x for x in reads if x not in larger)


def _trivial_insert(builder: Builder, op: Insert, x: Value, piece: Value) -> Value | None:
    if piece.shape == op.shape:
        return piece
    changes_nothing = piece.tensor.size == 0 or _is_window(piece, op, x, piece.shape)
    return x if changes_nothing and x.shape == op.shape else None


def _is_window(value: Value, op: Insert, x: Value, shape: Shape) -> bool:
    """Whether `value` has the elements of `x` that `op` replaces with a piece of that shape."""
    window = before_reshapes(value)
    return window.op == Slice(op.starts, (1,) * x.rank, shape) and window.inputs[0] is x


def _update_through_view(builder: Builder, op: Insert, x: Value, piece: Value) -> Value | None:
    """An update of a slice that is then written back, as in `x[i][j] = y`, updates `x` itself."""
    inner = before_reshapes(piece)
    if not isinstance(inner.op, Insert | Scatter) or x.shape != op.shape:
        return None
    view, *operands = inner.inputs
    if view.type != inner.type or not _is_window(view, op, x, piece.shape):
        return None
    if isinstance(inner.op, Scatter):
        window = Strided.dense(x.shape).part(op.starts, piece.shape)
        return _scatter_in_rows(builder, inner.op, x, window, view.shape, operands)
    outer_axes, inner_axes = (
        [axis for axis, size in enumerate(each.shape) if size != 1] for each in (piece, view)
    )
    if [piece.shape[n] for n in outer_axes] != [view.shape[n] for n in inner_axes]:
        return None
    [part], starts, shape = operands, list(op.starts), list[Dim]([1] * x.rank)
    if any(size != 1 for axis, size in enumerate(part.shape) if axis not in inner_axes):
        return None
    for outer, axis in zip(outer_axes, inner_axes, strict=True):
        starts[outer], shape[outer] = starts[outer] + inner.op.starts[axis], part.shape[axis]
    part = builder.emit(Reshape(tuple(shape)), part)
    return builder.emit(Insert(tuple(starts), op.shape), x, part)


def _scatter_in_rows(
    builder: Builder, op: Scatter, x: Value, window: Strided, shape: Shape, operands: list[Value]
) -> Value | None:
    """A scatter into a `window` of `x`, seen in that `shape`, if `x` has whole rows like its."""
    if op.axis == 0:
        op, shape = dataclasses.replace(op, axis=1), (1, *shape)
        operands = [builder.emit(Reshape((1, *each.shape)), each) for each in operands]
    row = sym.product(shape[1:])
    rows, first = (sym.floordiv(size, row) for size in (x.tensor.size, window.offset))
    if not window.is_dense or (rows * row, first * row) != (x.tensor.size, window.offset):
        return None
    op = dataclasses.replace(op, first=op.first + first)
    updated = builder.emit(op, builder.emit(Reshape((rows, *shape[1:])), x), *operands)
    return builder.emit(Reshape(x.shape), updated)


def _large_insert(builder: Builder, op: Insert, x: Value, piece: Value) -> Value | None:
    """Where little of `x` is kept, joining that to the piece saves copying the rest for nothing."""
    axes = [axis for axis in range(x.rank) if piece.shape[axis] != x.shape[axis]]
    if len(axes) != 1 or x.shape != op.shape:
        return None
    [axis], kept = axes, x.shape[axes[0]] - piece.shape[axes[0]]
    if not isinstance(kept, int) or sym.at_least(x.shape[axis], 4 * kept) == 0:
        return None

    def part(start: Dim, size: Dim) -> Value:
        starts = tuple(start * (n == axis) for n in range(x.rank))
        shape = (*x.shape[:axis], size, *x.shape[axis + 1 :])
        return builder.emit(Slice(starts, (1,) * x.rank, shape), x)

    start = op.starts[axis]
    after = part(start + piece.shape[axis], kept - start)
    return builder.emit(Concat(axis), part(0, start), piece, after)


LARGE_INSERTS: tuple[Rule, ...] = ((Insert, _large_insert),)
"""For a later pass than `UPDATES`, which must first see the inserts into slices."""
UPDATES: tuple[Rule, ...] = ((Insert, _trivial_insert), (Insert, _update_through_view))
