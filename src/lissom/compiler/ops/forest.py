"""Ensembles of decision trees.

Features are compared as unsigned *keys*, so that one step down a tree is four integer loads and an
add with carry, and has no branch. Eight walks are interleaved to hide the latency of the loads.

The table of nodes holds siblings in pairs, with their fields interleaved. A node is named by the
position of its first field, so its sibling is the next number. A leaf is its own child.

| field | in a decision | in a leaf |
|---|---|---|
| `BOUND` | The second child is taken if `key & mask` exceeds it. | `~n`, which exceeds all keys |
| `COLUMN` | `encoding * features + feature` | 0 |
| `CHILD` | The first child | The leaf itself |
| `PAYLOAD` | The mask | See `Leaves`, which also explains `n`. |
"""

from __future__ import annotations

import enum
import functools
import operator
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from lissom.compiler import sym
from lissom.compiler.graph.op import SequentialOp
from lissom.compiler.graph.types import Array, TensorType
from lissom.compiler.loop.builder import LoopBuilder, MutableArray
from lissom.compiler.loop.scalar import (
    F32,
    F64,
    I32,
    I64,
    DType,
    Fn,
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
from lissom.compiler.loop.sorting import sort_key
from lissom.compiler.loop.stage import THREADS, Operand
from lissom.compiler.ops.reduce import REDUCERS
from lissom.compiler.sym import Dim

BOUND, COLUMN, CHILD, PAYLOAD = range(0, 8, 2)
PAIR = 8
"""The words of two siblings."""
WALKS = 8
"""How many walks are interleaved. The number of trees is below this, or a multiple of it."""
CATEGORIES = 31
MAX_TARGETS = 1 << 16

_UNCHECKED_LEVELS = 10
"""Down to here, a test of whether all walks have ended costs more than it saves."""
_KEY_BYTES = 32 << 10
_BLOCK_ROWS = range(16, 1024)
_CACHED_TABLE_BYTES = 256 << 10
_CYCLES_PER_STEP = 2


class KeyEncoding(enum.Enum):
    """How a feature becomes a key."""

    NAN_HIGH = enum.auto()
    """In the order of the numbers, with NaN above infinity."""
    NAN_LOW = enum.auto()
    ONE_HOT = enum.auto()
    """Bit `x` for an integer below `CATEGORIES`, the next bit for NaN, and else no bit."""


class Leaves(enum.Enum):
    """Where a leaf's votes are."""

    SINGLE = enum.auto()
    """The payload has the bits of one weight, for target `n`."""
    DENSE = enum.auto()
    """The payload is the position in `weights` of a weight for each target."""
    SPARSE = enum.auto()
    """The payload is the position in `weights` of `n` pairs of a target and a weight."""


def word_dtype(dtype: DType) -> DType:
    return np.dtype(f"u{dtype.itemsize}")


def ordered_keys(x: Array) -> Array:
    """Keys that are in the order of the floats `x`, none of which may be NaN."""
    word = word_dtype(x.dtype)
    middle, magnitude = word.type(1 << (8 * word.itemsize - 1)), np.abs(x).view(word)
    return np.where(x < 0, middle - magnitude, middle + magnitude)


def infinity_key(dtype: DType) -> int:
    return int(ordered_keys(np.array([np.inf], dtype))[0])


@dataclass(frozen=True)
class Forest(SequentialOp):
    """For each row of `x`, the votes of the leaves that it reaches, combined by `reducer`.

    `trees` has each tree's root and depth, the deepest first. Votes are summed in f64, in that
    order. The tables are trusted: every position in them must be in range.
    """

    features: int
    """How many columns of `x` the trees may read."""
    encodings: tuple[KeyEncoding, ...]
    targets: int
    leaves: Leaves
    reducer: Fn
    steps: int
    """The sum of the trees' depths."""

    def infer(
        self, x: TensorType, nodes: TensorType, trees: TensorType, weights: TensorType
    ) -> TensorType:
        self.expect(x.rank == 2 and x.dtype in (F32, F64), f"{x} is no matrix of features")
        self.expect(
            (nodes.dtype, nodes.rank) == (word_dtype(x.dtype), 1)
            and (trees.dtype, trees.shape[1:]) == (I64, (2,))
            and (weights.dtype, weights.rank) == (x.dtype, 1)
            and isinstance(nodes.size, int)
            and isinstance(count := trees.shape[0], int)
            and count > 0
            and count % min(count, WALKS) == 0,
            f"{nodes}, {trees} and {weights} are no tables for {x}",
        )
        self.expect(
            self.reducer in (Fn.ADD, Fn.MIN, Fn.MAX)
            and min(self.features, len(self.encodings), self.targets) > 0,
            "it needs features, encodings and targets, and must add or take an extreme",
        )
        return x.with_shape((x.shape[0], self.targets))

    def evaluate(self, x: Array, nodes: Array, trees: Array, weights: Array) -> Array:
        features, rows = x[:, : self.features], np.arange(len(x))
        keys = np.concatenate([_encoded(features, each) for each in self.encodings], 1)
        totals = np.full((len(x), self.targets), identity(self.reducer, F64).value)
        combine = REDUCERS[self.reducer]
        for root, depth in trees:
            at = np.full(len(x), root)
            for _ in range(depth):
                masked = keys[rows, nodes[at + COLUMN]] & nodes[at + PAYLOAD]
                at = nodes[at + CHILD].astype(I64) + (masked > nodes[at + BOUND])
            number, payload = (~nodes[at + BOUND]).astype(I64), nodes[at + PAYLOAD]
            if self.leaves is Leaves.SINGLE:
                combine.at(totals, (rows, number), payload.view(x.dtype))
            elif self.leaves is Leaves.DENSE:
                positions = payload.astype(I64)[:, None] + np.arange(self.targets)
                totals = combine(totals, weights[positions])
            else:
                for vote in range(number.max(initial=0)):
                    pairs = payload[vote < number].astype(I64) + 2 * vote
                    places = rows[vote < number], weights[pairs].astype(I64)
                    combine.at(totals, places, weights[pairs + 1])
        return totals.astype(x.dtype)

    def write(
        self,
        builder: LoopBuilder,
        result: MutableArray,
        x: Operand,
        nodes: Operand,
        trees: Operand,
        weights: Operand,
    ) -> None:
        rows, limit = x.shape[0], self._block_rows(nodes)
        size = sym.minimum(sym.maximum(sym.ceildiv(rows, THREADS), 1), limit)
        cycles = size * (_CYCLES_PER_STEP * (self.steps + trees.shape[0]) + self.targets)
        with builder.tasks((sym.ceildiv(rows, size),), cycles) as (task,):
            start = builder.index(index_value(task * size))
            count = builder.index(index_value(sym.minimum(rows - start, size)))
            block = _Block(self, builder, x, nodes, weights, start, limit)
            block.begin(count)
            groups, tree_count = sym.floordiv(count, WALKS), trees.shape[0]
            with (
                builder.only_if(sym.at_least(groups, 1)),
                builder.loop(tree_count) as tree,
                builder.loop(groups) as group,
            ):
                walks = [(group * WALKS + n, trees[tree, 0]) for n in range(WALKS)]
                block.score(walks, trees[tree, 1])
            # A row that is left over goes down several trees at once.
            assert isinstance(tree_count, int)
            width = min(tree_count, WALKS)
            with (
                builder.loop(tree_count // width) as group,
                builder.loop(count - groups * WALKS) as rest,
            ):
                row = builder.index(index_value(groups * WALKS + rest))
                walks = [(row, trees[group * width + n, 0]) for n in range(width)]
                block.score(walks, trees[group * width, 1])
            block.finish(result, count)

    @property
    def stores_keys(self) -> bool:
        """Whether to encode all features beforehand. Short walks encode the few that they read."""
        return self.features * len(self.encodings) <= 8 * self.steps

    def _block_rows(self, nodes: Operand) -> int:
        """The keys should stay in L1, unless it matters more to read a large table less often."""
        row_words = self.features * len(self.encodings) * self.stores_keys + 2 * self.targets
        is_large = sym.bounds(nodes.shape[0])[1] * nodes.dtype.itemsize > _CACHED_TABLE_BYTES
        rows = _KEY_BYTES * (8 if is_large else 1) // (row_words * nodes.dtype.itemsize)
        return min(max(rows // WALKS * WALKS, _BLOCK_ROWS.start), _BLOCK_ROWS.stop)


def _encoded(x: Array, encoding: KeyEncoding) -> Array:
    word = word_dtype(x.dtype)
    if encoding is KeyEncoding.ONE_HOT:
        is_category = np.isin(x, np.arange(CATEGORIES))
        bits = is_category.astype(word) << np.where(is_category, x, 0).astype(word)
        return np.where(np.isnan(x), word.type(_nan_key(x.dtype, encoding)), bits)
    return np.where(np.isnan(x), word.type(_nan_key(x.dtype, encoding)), ordered_keys(x))


def _key(x: Scalar, encoding: KeyEncoding) -> Scalar:
    word = word_dtype(x.dtype)
    if encoding is KeyEncoding.ONE_HOT:
        category = cast(where((x > 0) & (x < CATEGORIES), x, 0), I32)
        key = where(equal(cast(category, x.dtype), x), literal(1, word) << cast(category, word), 0)
    else:
        key = cast(sort_key(x, descending=False), word) + (1 << (8 * word.itemsize - 1))
    return where(equal(x, x), key, _nan_key(x.dtype, encoding))


def _nan_key(dtype: DType, encoding: KeyEncoding) -> int:
    return {
        KeyEncoding.NAN_HIGH: infinity_key(dtype) + 1,
        KeyEncoding.NAN_LOW: 0,
        KeyEncoding.ONE_HOT: 1 << CATEGORIES,
    }[encoding]


class _Block:
    """Writes the loops for the rows of one task, which are numbered from 0."""

    def __init__(
        self,
        op: Forest,
        builder: LoopBuilder,
        x: Operand,
        nodes: Operand,
        weights: Operand,
        start: Dim,
        limit: int,
    ) -> None:
        self._op, self._builder, self._x, self._start = op, builder, x, start
        self._nodes, self._weights = nodes, weights
        columns = op.features * len(op.encodings) if op.stores_keys else 1
        self._keys = builder.scratch("keys", nodes.dtype, limit, columns)
        self._totals = builder.scratch("totals", F64, limit, op.targets)

    def begin(self, count: Dim) -> None:
        op, builder = self._op, self._builder

        def clear(position: Dim) -> None:
            self._totals[position] = identity(op.reducer, F64)

        def encode(row: Dim, feature: Dim) -> None:
            value = self._x[self._start + row, feature]
            for number, encoding in enumerate(op.encodings):
                self._keys[row, number * op.features + feature] = _key(value, encoding)

        builder.vector_loop(count * op.targets, clear)
        if op.stores_keys:
            with builder.loop(count) as row:
                builder.vector_loop(op.features, functools.partial(encode, row))

    def score(self, walks: Sequence[tuple[Dim, Scalar]], depth: Scalar) -> None:
        """Takes each row from its root to a leaf, at most `depth` down, and counts the votes."""
        builder = self._builder
        cursors = [builder.variable("node", root) for _, root in walks]

        def descend() -> None:
            for (row, _), cursor in zip(walks, cursors, strict=True):
                cursor.set(self._child(row, builder.index(cursor.value)))

        with builder.loop(builder.index(call(Fn.MIN, depth, _UNCHECKED_LEVELS))):
            descend()
        goes_on = builder.variable("goes_on", depth > _UNCHECKED_LEVELS)
        with builder.repeat_while(goes_on.value):
            descend()
            descend()
            bounds = [self._nodes[(builder.index(x.value) + BOUND,)] for x in cursors]
            goes_on.set(call(Fn.NOT, functools.reduce(operator.and_, bounds)) > 2 * MAX_TARGETS)
        for (row, _), cursor in zip(walks, cursors, strict=True):
            self._vote(row, builder.index(cursor.value))

    def _child(self, row: Dim, node: Dim) -> Scalar:
        op, nodes = self._op, self._nodes
        column = cast(nodes[(node + COLUMN,)], I64)
        if op.stores_keys:
            key = self._keys[row, self._builder.index(column)]
        else:
            feature = self._builder.index(call(Fn.REM, column, op.features))
            value = self._x[self._start + row, feature]
            key = _key(value, op.encodings[0])
            for number, encoding in enumerate(op.encodings[1:], 1):
                key = where(column < number * op.features, key, _key(value, encoding))
        if KeyEncoding.ONE_HOT in op.encodings:
            key &= nodes[(node + PAYLOAD,)]
        return cast(nodes[(node + CHILD,)], I64) + cast(key > nodes[(node + BOUND,)], I64)

    def _vote(self, row: Dim, leaf: Dim) -> None:
        op, builder, weights = self._op, self._builder, self._weights
        number = cast(call(Fn.NOT, self._nodes[(leaf + BOUND,)]), I64)
        payload = self._nodes[(leaf + PAYLOAD,)]

        def combine(target: Dim, weight: Scalar) -> None:
            total = self._totals[row, target]
            self._totals[row, target] = call(op.reducer, total, cast(weight, F64))

        if op.leaves is Leaves.SINGLE:
            combine(builder.index(number) if op.targets > 1 else 0, bitcast(payload, weights.dtype))
            return
        first = builder.index(cast(payload, I64))
        if op.leaves is Leaves.DENSE:
            builder.vector_loop(op.targets, lambda n: combine(n, weights[(first + n,)]))
            return
        with builder.loop(builder.index(number)) as vote:
            pair = first + 2 * vote
            combine(builder.index(cast(weights[(pair,)], I64)), weights[(pair + 1,)])

    def finish(self, result: MutableArray, count: Dim) -> None:
        targets = self._op.targets

        def store(position: Dim) -> None:
            total = cast(self._totals[position], self._x.dtype)
            result[self._start * targets + position] = total

        self._builder.vector_loop(count * targets, store)
