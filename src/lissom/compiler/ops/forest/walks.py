"""Follows each row's path down each tree.

A step is four integer loads and an add with carry, and has no branch. Several walks are interleaved
to hide the latency of the loads: those of several rows in one tree, or of one row in several trees.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence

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
_L1_BLOCK_BYTES, _L2_BLOCK_BYTES = 32 << 10, 512 << 10


class Walks:
    """Writes a parallel step, each of whose tasks takes a block of rows through all trees."""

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

    def write(self, result: MutableArray, rows: Dim, *, groups_rows: bool) -> None:
        """Fills the first `rows` of the result."""
        builder, layout, word = self._builder, self._layout, self._nodes.dtype
        table_words, trees = concrete((*self._nodes.shape, self._trees.shape[0]))
        # A table that misses the cache is read less often, and with more loads under way.
        is_large = table_words * word.itemsize > _CACHED_TABLE_BYTES
        width = MAX_WALKS if is_large else _WALKS_IN_REGISTERS
        columns = layout.columns if self._stores_keys else 1
        row_bytes = columns * word.itemsize + layout.targets * F64.itemsize
        limit = max((_L2_BLOCK_BYTES if is_large else _L1_BLOCK_BYTES) // row_bytes // width, 1)
        limit *= width
        blocks = sym.maximum(sym.ceildiv(rows, limit * THREADS), 1) * THREADS
        size = sym.ceildiv(rows, blocks)
        cycles = CYCLES_PER_STEP * (layout.steps + trees) + layout.targets
        with builder.tasks((sym.minimum(blocks, rows),), size * cycles) as (task,):
            self._start = builder.index(index_value(sym.minimum(task * size, rows)))
            count = builder.index(index_value(sym.minimum(rows - self._start, size)))
            self._keys = builder.scratch("keys", word, limit, columns)
            self._totals = builder.scratch("totals", F64, limit, layout.targets)
            self._begin(count)
            groups = sym.floordiv(count, width) if groups_rows else 0
            if groups_rows:
                self._score_groups_of_rows(groups, width)
            self._score_single_rows(groups * width, count)

            def store(position: Dim) -> None:
                total = cast(self._totals[position], self._x.dtype)
                result[self._start * layout.targets + position] = total

            builder.vector_loop(count * layout.targets, store)

    def _begin(self, count: Dim) -> None:
        layout, builder = self._layout, self._builder

        def clear(position: Dim) -> None:
            self._totals[position] = identity(layout.reducer, F64)

        def store_keys(row: Dim, feature: Dim) -> None:
            value = self._x[self._start + row, feature]
            for number, encoding in enumerate(layout.encodings):
                self._keys[row, number * layout.features + feature] = encode(value, encoding)

        builder.vector_loop(count * layout.targets, clear)
        if self._stores_keys:
            with builder.loop(count) as row:
                builder.vector_loop(layout.features, functools.partial(store_keys, row))

    def _score_groups_of_rows(self, groups: Dim, width: int) -> None:
        builder, trees = self._builder, self._trees
        with (
            builder.only_if(sym.at_least(groups, 1)),
            builder.loop(trees.shape[0]) as tree,
            builder.loop(groups) as group,
        ):
            self._score([(group * width + n, trees[tree, 0]) for n in range(width)], trees[tree, 1])

    def _score_single_rows(self, start: Dim, stop: Dim) -> None:
        builder, trees = self._builder, self._trees
        [count] = concrete(trees.shape[:1])
        width = group_size(count)
        with builder.loop(count // width) as group, builder.loop(stop - start) as offset:
            row, first = builder.index(index_value(start + offset)), group * width
            self._score([(row, trees[first + n, 0]) for n in range(width)], trees[first, 1])

    def _score(self, walks: Sequence[tuple[Dim, Scalar]], depth: Scalar) -> None:
        """Takes each row from its root to a leaf, at most `depth` down, and counts the votes."""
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
        for (row, _), cursor in zip(walks, cursors, strict=True):
            self._vote(row, builder.index(cursor.value))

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

    def _vote(self, row: Dim, leaf: Dim) -> None:
        layout, builder, weights = self._layout, self._builder, self._weights
        number = cast(call(Fn.NOT, self._nodes[(leaf + BOUND,)]), I64)
        payload = self._nodes[(leaf + PAYLOAD,)]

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
