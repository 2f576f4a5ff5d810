"""Determinants, by Gaussian elimination with partial pivoting."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from lissom.compiler import sym
from lissom.compiler.graph.op import SequentialOp
from lissom.compiler.graph.types import Array, TensorType
from lissom.compiler.loop.routine import Cells, Routine
from lissom.compiler.loop.scalar import F64, Fn, call, cast, index_value, literal, where
from lissom.compiler.loop.stage import Operand
from lissom.compiler.sym import Dim


@dataclass(frozen=True)
class Determinant(SequentialOp):
    """Of each square matrix in `[count, size, size]`, computed in float64."""

    def infer(self, x: TensorType) -> TensorType:
        is_square = x.rank == 3 and x.shape[1] == x.shape[2]
        self.expect(is_square and x.dtype.kind == "f", f"{x} holds no square matrices of floats")
        return x.with_shape(x.shape[:1])

    def evaluate(self, x: Array) -> Array:
        result: Array = np.linalg.det(x.astype(F64)).astype(x.dtype)
        return result

    def write(self, routine: Routine, result: Cells, x: Operand) -> None:
        count, size, _ = x.shape
        cycles = size * size * (sym.floordiv(size, 8) + 4)
        with routine.tasks((count,), cycles) as (number,):
            matrix = routine.scratch("matrix", F64, size, size)

            def load(position: Dim) -> None:
                matrix[position] = cast(x[(number, *sym.unflatten(position, matrix.shape))], F64)

            routine.in_vectors(size * size, load)
            product = routine.variable("product", literal(1, F64))
            with routine.loop(size) as done:
                last = size - 1 - done
                best = _largest_in_column(routine, matrix, last)
                with routine.only_if(sym.at_least(last - 1, best)):
                    _swap(routine, matrix, best, last)
                    product.set(-product.value)
                product.set(product.value * matrix[last, last])
                _eliminate(routine, matrix, last)
            result[number] = cast(product.value, x.dtype)


# The corner of the matrix that ends at row and column `last` is still to be done.


def _largest_in_column(routine: Routine, matrix: Cells, last: Dim) -> Dim:
    best = routine.variable("best", last)
    peak = routine.variable("peak", call(Fn.ABS, matrix[last, last]))
    with routine.loop(last) as row:
        magnitude = call(Fn.ABS, matrix[row, last])
        best.set(where(magnitude > peak.value, index_value(row), best.value))
        peak.set(call(Fn.MAX, peak.value, magnitude))
    return routine.index(best.value)


def _swap(routine: Routine, matrix: Cells, row: Dim, last: Dim) -> None:
    with routine.loop(last + 1) as column:
        element = routine.keep("element", matrix[row, column])
        matrix[row, column] = matrix[last, column]
        matrix[last, column] = element


def _eliminate(routine: Routine, matrix: Cells, last: Dim) -> None:
    pivot = routine.keep("pivot", matrix[last, last])
    with routine.loop(last) as row:
        # A pivot of 0 has only zeros above it.
        factor = routine.keep(
            "factor", matrix[row, last] / where(call(Fn.EQUAL, pivot, 0), 1, pivot)
        )

        def subtract(column: Dim) -> None:
            matrix[row, column] = matrix[row, column] - factor * matrix[last, column]

        routine.in_vectors(last, subtract)
