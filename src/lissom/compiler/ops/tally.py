"""Counts the repeated indices in each row."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from lissom.compiler.graph.op import SequentialOp
from lissom.compiler.graph.types import Array, TensorType, concrete
from lissom.compiler.loop.builder import LoopBuilder, MutableArray
from lissom.compiler.loop.scalar import I64, literal
from lissom.compiler.loop.stage import Operand
from lissom.compiler.ops.gather import checked_index, checked_indices
from lissom.compiler.sym import Dim


@dataclass(frozen=True)
class Tally(SequentialOp):
    """Where an index first occurs in its row, how often it does, and elsewhere 0.

    The indices are those of an axis of `size`. The time does not depend on that size.
    """

    size: Dim

    def may_fail(self, *inputs: TensorType) -> bool:
        return True

    def infer(self, indices: TensorType) -> TensorType:
        self.expect(indices.dtype.kind == "i" and indices.rank == 2, f"{indices} is no matrix")
        return TensorType(I64, indices.shape)

    def evaluate(self, indices: Array) -> Array:
        [size] = concrete((self.size,))
        result = np.zeros(indices.shape, I64)
        for counts, row in zip(result, checked_indices(indices, size), strict=True):
            _, first, found = np.unique(row % size, return_index=True, return_counts=True)
            counts[first] = found
        return result

    def write(self, builder: LoopBuilder, result: MutableArray, indices: Operand) -> None:
        rows, length = indices.shape
        with builder.tasks((rows,), 10 * length) as (row,):
            counts = builder.scratch("counts", I64, self.size)

            def index(position: Dim) -> Dim:
                return builder.index(checked_index(indices[row, position], self.size))

            with builder.loop(length) as position:
                counts[index(position)] = literal(0, I64)
            with builder.loop(length) as position:
                counts[index(position)] += 1
            with builder.loop(length) as position:
                result[row, position] = counts[at := index(position)]
                counts[at] = literal(0, I64)
