"""The primitive that scores rows with an ensemble of decision trees."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from lissom.compiler import sym
from lissom.compiler.graph.op import SequentialOp
from lissom.compiler.graph.types import Array, TensorType
from lissom.compiler.loop.builder import LoopBuilder, MutableArray
from lissom.compiler.loop.scalar import F32, F64, I64, Fn, identity
from lissom.compiler.loop.stage import Operand
from lissom.compiler.ops.forest import sweeps
from lissom.compiler.ops.forest.keys import encode_array, word_dtype
from lissom.compiler.ops.forest.layout import (
    BOUND,
    CHILD,
    COLUMN,
    PAYLOAD,
    ForestLayout,
    Leaves,
    group_size,
)
from lissom.compiler.ops.forest.walks import Walks
from lissom.compiler.ops.reduce import REDUCERS


@dataclass(frozen=True)
class Forest(SequentialOp):
    """For each row of `x`, the votes of the leaves that it reaches, combined in f64 tree by tree.

    A back end may add the two `sweep_tables` as inputs, which do not change the result. The tables
    are trusted: every position in them must be in range.
    """

    layout: ForestLayout

    def infer(
        self,
        x: TensorType,
        nodes: TensorType,
        trees: TensorType,
        weights: TensorType,
        *swept: TensorType,
    ) -> TensorType:
        layout, word, count = self.layout, word_dtype(x.dtype), trees.shape[0]
        self.expect(x.rank == 2 and x.dtype in (F32, F64), f"{x} is no matrix of features")
        forms = [(word, ()), (I64, (2,)), (x.dtype, ())]
        forms += [(word, (len(sweeps.Move._fields),)), (I64, (3,))] if swept else []
        tables = (nodes, trees, weights, *swept)
        self.expect(
            [(table.dtype, table.shape[1:]) for table in tables] == forms
            and all(isinstance(table.size, int) and table.size > 0 for table in tables)
            and isinstance(count, int)
            and count % group_size(count) == 0,
            f"{', '.join(map(str, tables))} are no tables for {x}",
        )
        self.expect(
            layout.reducer in (Fn.ADD, Fn.MIN, Fn.MAX) and min(layout.columns, layout.targets) > 0,
            "it needs features, encodings and targets, and must add or take an extreme",
        )
        return x.with_shape((x.shape[0], layout.targets))

    def evaluate(self, x: Array, nodes: Array, trees: Array, weights: Array, *_: Array) -> Array:
        layout, rows, combine = self.layout, np.arange(len(x)), REDUCERS[self.layout.reducer]
        keys = np.hstack([encode_array(x[:, : layout.features], each) for each in layout.encodings])
        totals = np.full((len(x), layout.targets), identity(layout.reducer, F64).value)
        for root, depth in trees:
            at = np.full(len(x), root)
            for _level in range(depth):
                masked = keys[rows, nodes[at + COLUMN]] & nodes[at + PAYLOAD]
                at = nodes[at + CHILD].astype(I64) + (masked > nodes[at + BOUND])
            number, payload = (~nodes[at + BOUND]).astype(I64), nodes[at + PAYLOAD]
            if layout.leaves is Leaves.SINGLE:
                combine.at(totals, (rows, number), payload.view(x.dtype))
            elif layout.leaves is Leaves.DENSE:
                positions = payload.astype(I64)[:, None] + np.arange(layout.targets)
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
        *swept: Operand,
    ) -> None:
        walked = x.shape[0]
        if swept:
            sweeps.write_sweeps(builder, self.layout, result, x, *swept)
            walked *= sym.at_least(sweeps.ROWS - 1, walked)
        if walked != 0:
            walks = Walks(builder, self.layout, x, nodes, trees, weights)
            walks.write(result, walked, groups_rows=not swept)
