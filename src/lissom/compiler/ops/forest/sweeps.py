"""Makes all the tests of a small tree, for a row in each lane of a vector. Nothing is gathered.

A row starts at the tree's first leaf. The decisions come in preorder, and each moves the rows that
are at its first leaf, and exceed its bound, to the first leaf of its second child.
"""

from __future__ import annotations

import functools
from typing import NamedTuple

import numpy as np

from lissom.compiler import sym
from lissom.compiler.graph.types import Array
from lissom.compiler.loop.builder import LoopBuilder, MutableArray
from lissom.compiler.loop.scalar import (
    F64,
    I64,
    DType,
    Scalar,
    bitcast,
    call,
    cast,
    equal,
    identity,
    index_value,
    literal,
    where,
)
from lissom.compiler.loop.stage import PANEL, Operand
from lissom.compiler.ops.forest.keys import encode
from lissom.compiler.ops.forest.layout import (
    BOUND,
    CHILD,
    COLUMN,
    PAYLOAD,
    ForestLayout,
    Leaves,
)
from lissom.compiler.sym import Dim

ROWS = 4 * PANEL
"""The rows of a task, and so the fewest that can be swept."""

_NO_LEAF = 2**32 - 1


class Move(NamedTuple):
    """A row of the table of moves. Each tree starts with one that only has a `weight`."""

    column: int = 0
    bound: int = 0
    mask: int = 0
    source: int = 0
    """The leaf that it takes rows from, by a number within the tree."""
    destination: int = 0
    weight: int = 0
    """The bits of that leaf's weight."""


def sweep_tables(
    layout: ForestLayout, nodes: Array, trees: Array, dtype: DType, max_moves: int
) -> tuple[Array, Array] | None:
    """The moves, and for each tree the position of its first, its decisions and its target.

    There are none if they would be too many, or if some tree votes for several targets.
    """
    if layout.leaves is not Leaves.SINGLE:
        return None
    nothing = int(np.array(identity(layout.reducer, dtype).value, dtype).view(nodes.dtype))
    words, all_bits = nodes.tolist(), int(np.iinfo(nodes.dtype).max)
    moves: list[Move] = []
    lists = []
    for root in trees[:, 0].tolist():
        first, targets = len(moves), set()
        moves.append(Move())
        # Each node comes with the move that brings rows to it.
        pending = [(root, first)]
        while pending and len(moves) <= max_moves:
            node, arrival = pending.pop()
            child, payload = words[node + CHILD], words[node + PAYLOAD]
            if child == node:
                moves[arrival] = moves[arrival]._replace(weight=payload)
                if payload != nothing:
                    targets.add(all_bits - words[node + BOUND])
            else:
                pending += [(child + 1, len(moves)), (child, arrival)]
                test = words[node + COLUMN], words[node + BOUND], payload
                moves.append(Move(*test, arrival - first, len(moves) - first))
        if pending or len(targets) > 1:
            return None
        lists.append((first, len(moves) - first - 1, min(targets, default=0)))
    return np.array(moves, nodes.dtype), np.array(lists, I64)


def write_sweeps(
    builder: LoopBuilder,
    layout: ForestLayout,
    result: MutableArray,
    x: Operand,
    moves: Operand,
    lists: Operand,
) -> None:
    """Fills the result if it has enough rows. The last task repeats some of the work before it."""
    rows = x.shape[0]
    tasks = sym.at_least(rows, ROWS) * sym.ceildiv(rows, ROWS)
    with builder.tasks((tasks,), ROWS * layout.columns + 5 * moves.shape[0]) as (task,):
        start = builder.index(index_value(sym.minimum(task * ROWS, rows - ROWS)))
        keys = builder.scratch("keys", moves.dtype, layout.columns, ROWS)
        totals = builder.scratch("totals", F64, layout.targets, ROWS)

        def store_keys(feature: Dim, row: Dim) -> None:
            value = x[start + row, feature]
            for number, encoding in enumerate(layout.encodings):
                keys[number * layout.features + feature, row] = encode(value, encoding)

        def clear(position: Dim) -> None:
            totals[position] = identity(layout.reducer, F64)

        with builder.loop(layout.features) as feature:
            builder.vector_loop(ROWS, functools.partial(store_keys, feature))
        builder.vector_loop(layout.targets * ROWS, clear)
        with builder.loop(lists.shape[0]) as tree:
            first, count, target = (builder.index(lists[tree, n]) for n in range(3))
            weights = _sweep(builder, layout, keys, moves, first, count)

            def vote(row: Dim) -> None:
                weight = cast(bitcast(weights[row], x.dtype), F64)
                totals[target, row] = call(layout.reducer, totals[target, row], weight)

            builder.unrolled_vectors(ROWS, vote)
        own = builder.index(index_value(task * ROWS - start))
        with builder.loop(ROWS - own) as offset, builder.loop(layout.targets) as column:
            result[start + own + offset, column] = cast(totals[column, own + offset], x.dtype)


def _sweep(
    builder: LoopBuilder,
    layout: ForestLayout,
    keys: MutableArray,
    moves: Operand,
    first: Dim,
    count: Dim,
) -> MutableArray:
    """The bits of the weight that each row gets from one tree."""
    leaves, weights = (builder.registers(name, moves.dtype, ROWS) for name in ("leaves", "weights"))

    def field(position: Dim, name: str) -> Scalar:
        return moves[position, Move._fields.index(name)]

    def begin(row: Dim) -> None:
        leaves[row], weights[row] = literal(0, moves.dtype), field(first, "weight")

    builder.unrolled_vectors(ROWS, begin)
    with builder.loop(count) as done:
        at = first + 1 + done
        column = builder.index(cast(field(at, "column"), I64))

        def move(row: Dim) -> None:
            key = keys[column, row] & field(at, "mask") if layout.has_masks else keys[column, row]
            # Written so, only one slow comparison has to wait for the move before.
            source = where(key > field(at, "bound"), field(at, "source"), _NO_LEAF)
            is_moved = equal(leaves[row], source)
            weights[row] = where(is_moved, field(at, "weight"), weights[row])
            leaves[row] = where(is_moved, field(at, "destination"), leaves[row])

        builder.unrolled_vectors(ROWS, move)
    return weights
