"""Determinants, by Gaussian elimination with partial pivoting."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from lissom.compiler import sym
from lissom.compiler.graph.op import SequentialOp
from lissom.compiler.graph.types import Array, TensorType
from lissom.compiler.loop.builder import LoopBuilder, MutableArray
from lissom.compiler.loop.scalar import F64, Fn, call, cast, index_value, literal, where
from lissom.compiler.loop.stage import Operand
from lissom.compiler.sym import Dim


@dataclass(frozen=True)
class Determinant(SequentialOp):
    """The determinant of each matrix in `[count, size, size]`, computed in float64."""

    def infer(self, x: TensorType) -> TensorType:
        is_square = x.rank == 3 and x.shape[1] == x.shape[2]
        self.expect(is_square and x.dtype.kind == "f", f"{x} holds no square matrices of floats")
        return x.with_shape(x.shape[:1])

    def evaluate(self, x: Array) -> Array:
        result: Array = np.linalg.det(x.astype(F64)).astype(x.dtype)
        return result

    def write(self, builder: LoopBuilder, result: MutableArray, x: Operand) -> None:
        count, size, _ = x.shape
        cycles = size * size * (sym.floordiv(size, 8) + 4)
        with builder.tasks((count,), cycles) as (number,):
            matrix = builder.scratch("matrix", F64, size, size)

            def load(position: Dim) -> None:
                matrix[position] = cast(x[(number, *sym.unflatten(position, matrix.shape))], F64)

            builder.vector_loop(size * size, load)
            product = builder.variable("product", literal(1, F64))
            with builder.loop(size) as done:
                last = size - 1 - done
                best = _largest_in_column(builder, matrix, last)
                with builder.only_if(sym.at_least(last - 1, best)):
                    _swap(builder, matrix, best, last)
                    product.set(-product.value)
                product.set(product.value * matrix[last, last])
                _eliminate(builder, matrix, last)
            result[number] = cast(product.value, x.dtype)


# In these functions, rows and columns 0 to `last` are still to be eliminated.


def _largest_in_column(builder: LoopBuilder, matrix: MutableArray, last: Dim) -> Dim:
    best = builder.variable("best", last)
    peak = builder.variable("peak", call(Fn.ABS, matrix[last, last]))
    with builder.loop(last) as row:
        magnitude = call(Fn.ABS, matrix[row, last])
        best.set(where(magnitude > peak.value, index_value(row), best.value))
        peak.set(call(Fn.MAX, peak.value, magnitude))
    return builder.index(best.value)


def _swap(builder: LoopBuilder, matrix: MutableArray, row: Dim, last: Dim) -> None:
    with builder.loop(last + 1) as column:
        element = builder.snapshot("element", matrix[row, column])
        matrix[row, column] = matrix[last, column]
        matrix[last, column] = element


def _eliminate(builder: LoopBuilder, matrix: MutableArray, last: Dim) -> None:
    pivot = builder.snapshot("pivot", matrix[last, last])
    with builder.loop(last) as row:
        # A pivot of 0 has only zeros above it.
        factor = builder.snapshot(
            "factor", matrix[row, last] / where(call(Fn.EQUAL, pivot, 0), 1, pivot)
        )

        def subtract(column: Dim) -> None:
            matrix[row, column] = matrix[row, column] - factor * matrix[last, column]

        builder.vector_loop(last, subtract)
