"""Follows each row's path down each tree.

A step is four integer loads and an add with carry, and has no branch. Several walks are interleaved
to hide the latency of the loads: those of several rows in one tree, or of one row in several trees.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from lissom.compiler import sym
from lissom.compiler.graph.types import concrete
from lissom.compiler.loop.builder import LoopBuilder, MutableArray
from lissom.compiler.loop.scalar import (
    F64,
    I64,
    Fn,
    Scalar,
    bitcast,
    call,
    cast,
    identity,
    index_value,
    where,
)
from lissom.compiler.loop.stage import THREADS, Operand
from lissom.compiler.ops.forest.keys import encode
from lissom.compiler.ops.forest.layout import (
    BOUND,
    CHILD,
    COLUMN,
    MAX_TARGETS,
    MAX_WALKS,
    PAYLOAD,
    ForestLayout,
    Leaves,
    group_size,
)
from lissom.compiler.sym import Dim

CYCLES_PER_STEP = 2

_WALKS_IN_REGISTERS = 10
_UNCHECKED_LEVELS = 10
"""Down to here, a test of whether all walks have ended costs more than it saves."""
_LEVELS_PER_CHECK = 2
_KEYS_PER_STEP = 8
"""Encoding that many features in advance takes as long as encoding one where a walk reads it."""
_CACHED_TABLE_BYTES = 1 << 20
_MISS_FACTOR = 3
"""How much longer a step takes in a larger table."""
_SHARED_ROW_CYCLES = 20_000
"""A shorter row gains less from more threads than it takes to pass its leaves between them."""
_FEW_ROWS = 8
_L1_BLOCK_BYTES, _L2_BLOCK_BYTES = 32 << 10, 512 << 10


class _Leaf(NamedTuple):
    bound: Scalar
    payload: Scalar


class Walks:
    """Writes the parallel steps that walk a forest."""

    def __init__(
        self,
        builder: LoopBuilder,
        layout: ForestLayout,
        x: Operand,
        nodes: Operand,
        trees: Operand,
        weights: Operand,
    ) -> None:
        self._builder, self._layout = builder, layout
        self._x, self._nodes, self._trees, self._weights = x, nodes, trees, weights
        self._stores_keys = layout.columns <= _KEYS_PER_STEP * layout.steps
        self._columns = layout.columns if self._stores_keys else 1
        words, self._tree_count = concrete((*nodes.shape, trees.shape[0]))
        self._is_large = words * nodes.dtype.itemsize > _CACHED_TABLE_BYTES
        self._row_cycles = CYCLES_PER_STEP * (layout.steps + self._tree_count)
        self._row_cycles *= _MISS_FACTOR if self._is_large else 1

    def write(self, result: MutableArray, rows: Dim, *, groups_rows: bool) -> None:
        """Fills the first `rows` of the result."""
        if self._row_cycles >= _SHARED_ROW_CYCLES and self._tree_count > MAX_WALKS:
            has_idle_threads = sym.at_least(sym.minimum(THREADS - 1, _FEW_ROWS), rows)
            self._by_trees(result, rows * has_idle_threads)
            rows *= 1 - has_idle_threads
        self._by_rows(result, rows, groups_rows)

    def _by_rows(self, result: MutableArray, rows: Dim, groups_rows: bool) -> None:
        """Each task takes a block of rows through all trees."""
        builder, layout, trees = self._builder, self._layout, self._trees
        # A table that misses the cache is read less often, and with more loads under way.
        width = MAX_WALKS if self._is_large else _WALKS_IN_REGISTERS
        block_bytes = _L2_BLOCK_BYTES if self._is_large else _L1_BLOCK_BYTES
        row_bytes = self._columns * self._nodes.dtype.itemsize + layout.targets * F64.itemsize
        limit = max(block_bytes // row_bytes // width, 1) * width
        blocks = sym.maximum(sym.ceildiv(rows, limit * THREADS), 1) * THREADS
        size = sym.ceildiv(rows, blocks)
        cycles = size * (self._row_cycles + layout.targets)
        with builder.tasks((sym.minimum(blocks, rows),), cycles) as (task,):
            start = builder.index(index_value(sym.minimum(task * size, rows)))
            count = builder.index(index_value(sym.minimum(rows - start, size)))
            self._load_rows(start, count, limit)
            with self._scoring(result, start, count, limit):
                groups = sym.floordiv(count, width) if groups_rows else 0
                if groups_rows:
                    with (
                        builder.only_if(sym.at_least(groups, 1)),
                        builder.loop(self._tree_count) as tree,
                        builder.loop(groups) as group,
                    ):
                        walks = [(group * width + n, trees[tree, 0]) for n in range(width)]
                        leaves = self._walk(walks, trees[tree, 1])
                        for (row, _), leaf in zip(walks, leaves, strict=True):
                            self._vote(row, leaf)
                with (
                    builder.loop(self._tree_count // group_size(self._tree_count)) as group,
                    builder.loop(count - groups * width) as offset,
                ):
                    row = builder.index(index_value(groups * width + offset))
                    for leaf in self._walk_group(row, group):
                        self._vote(row, leaf)

    def _by_trees(self, result: MutableArray, rows: Dim) -> None:
        """Threads share each row's trees. A second step counts the votes, in the usual order."""
        builder, width = self._builder, group_size(self._tree_count)
        groups, shape = self._tree_count // width, (_FEW_ROWS, self._tree_count, len(_Leaf._fields))
        reached = builder.workspace("reached", self._nodes.dtype, *shape)
        parts = sym.minimum(THREADS, groups)
        with builder.tasks((parts, rows), sym.ceildiv(self._row_cycles, parts)) as (part, row):
            self._load_rows(row, 1, 1)
            # The groups are dealt in turn, since the deep ones come first.
            with builder.loop(sym.ceildiv(groups - part, parts)) as turn:
                group = builder.index(index_value(turn * parts + part))
                for number, leaf in enumerate(self._walk_group(0, group)):
                    tree = group * width + number
                    reached[row, tree, 0], reached[row, tree, 1] = leaf
        with (
            builder.tasks((rows,), self._tree_count + self._layout.targets) as (row,),
            self._scoring(result, row, 1, 1),
            builder.loop(self._tree_count) as tree,
        ):
            self._vote(0, _Leaf(reached[row, tree, 0], reached[row, tree, 1]))

    def _load_rows(self, start: Dim, count: Dim, limit: int) -> None:
        """Prepares the task's rows, which are numbered from 0 from here on."""
        layout, builder = self._layout, self._builder
        self._start = start
        self._keys = builder.scratch("keys", self._nodes.dtype, limit, self._columns)

        def store_keys(row: Dim, feature: Dim) -> None:
            value = self._x[start + row, feature]
            for number, encoding in enumerate(layout.encodings):
                self._keys[row, number * layout.features + feature] = encode(value, encoding)

        if self._stores_keys:
            with builder.loop(count) as row:
                builder.vector_loop(layout.features, functools.partial(store_keys, row))

    @contextmanager
    def _scoring(self, result: MutableArray, start: Dim, count: Dim, limit: int) -> Iterator[None]:
        """The votes that are cast within it become `count` rows of the result."""
        targets = self._layout.targets
        self._totals = self._builder.scratch("totals", F64, limit, targets)

        def clear(position: Dim) -> None:
            self._totals[position] = identity(self._layout.reducer, F64)

        def store(position: Dim) -> None:
            result[start * targets + position] = cast(self._totals[position], self._x.dtype)

        self._builder.vector_loop(count * targets, clear)
        yield
        self._builder.vector_loop(count * targets, store)

    def _walk_group(self, row: Dim, group: Dim) -> list[_Leaf]:
        trees, width = self._trees, group_size(self._tree_count)
        walks = [(row, trees[group * width + n, 0]) for n in range(width)]
        return self._walk(walks, trees[group * width, 1])

    def _walk(self, walks: Sequence[tuple[Dim, Scalar]], depth: Scalar) -> list[_Leaf]:
        """Takes each row from its root to a leaf, which is at most `depth` down."""
        builder = self._builder
        cursors = [builder.variable("node", root) for _, root in walks]

        def descend(levels: Dim) -> None:
            with builder.loop(levels):
                for (row, _), cursor in zip(walks, cursors, strict=True):
                    cursor.set(self._child(row, builder.index(cursor.value)))

        descend(builder.index(call(Fn.MIN, depth, _UNCHECKED_LEVELS)))
        goes_on = builder.variable("goes_on", depth > _UNCHECKED_LEVELS)
        with builder.repeat_while(goes_on.value):
            descend(_LEVELS_PER_CHECK)
            bounds = [self._nodes[(builder.index(x.value) + BOUND,)] for x in cursors]
            goes_on.set(call(Fn.NOT, functools.reduce(operator.and_, bounds)) > 2 * MAX_TARGETS)
        leaves = (builder.index(cursor.value) for cursor in cursors)
        return [_Leaf(self._nodes[(x + BOUND,)], self._nodes[(x + PAYLOAD,)]) for x in leaves]

    def _child(self, row: Dim, node: Dim) -> Scalar:
        layout, nodes = self._layout, self._nodes
        column = cast(nodes[(node + COLUMN,)], I64)
        if self._stores_keys:
            key = self._keys[row, self._builder.index(column)]
        else:
            firsts = [number * layout.features for number in range(len(layout.encodings))]
            feature = column
            for first in firsts[1:]:
                feature = where(column < first, feature, column - first)
            value = self._x[self._start + row, self._builder.index(feature)]
            key = encode(value, layout.encodings[0])
            for first, encoding in zip(firsts[1:], layout.encodings[1:], strict=True):
                key = where(column < first, key, encode(value, encoding))
        if layout.has_masks:
            key &= nodes[(node + PAYLOAD,)]
        return cast(nodes[(node + CHILD,)], I64) + cast(key > nodes[(node + BOUND,)], I64)

    def _vote(self, row: Dim, leaf: _Leaf) -> None:
        layout, builder, weights = self._layout, self._builder, self._weights
        number, payload = cast(call(Fn.NOT, leaf.bound), I64), leaf.payload

        def combine(target: Dim, weight: Scalar) -> None:
            total = self._totals[row, target]
            self._totals[row, target] = call(layout.reducer, total, cast(weight, F64))

        if layout.leaves is Leaves.SINGLE:
            target = builder.index(number) if layout.targets > 1 else 0
            combine(target, bitcast(payload, weights.dtype))
            return
        first = builder.index(cast(payload, I64))
        if layout.leaves is Leaves.DENSE:
            builder.vector_loop(layout.targets, lambda n: combine(n, weights[(first + n,)]))
            return
        with builder.loop(builder.index(number)) as vote:
            pair = first + 2 * vote
            combine(builder.index(cast(weights[(pair,)], I64)), weights[(pair + 1,)])
