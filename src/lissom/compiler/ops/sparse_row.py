"""The product of one row by a large matrix, which skips the weights of the row's zeros."""

from __future__ import annotations

import functools
from dataclasses import dataclass

import numpy as np

from lissom.compiler import sym
from lissom.compiler.graph.op import SequentialOp
from lissom.compiler.graph.types import Array, TensorType
from lissom.compiler.loop.builder import LoopBuilder, MutableArray
from lissom.compiler.loop.scalar import F32, I64, Fn, Scalar, call, equal, index_value, literal
from lissom.compiler.loop.stage import Operand
from lissom.compiler.ops.matmul import MatMul
from lissom.compiler.sym import Dim

_STRIP = 4096
"""The columns of a task, whose sums stay in L1."""
_STREAMS = 4
"""The rows of weights that are read together, which keeps the memory busy."""
_WEIGHTS_PER_CYCLE = 8


@dataclass(frozen=True)
class SparseRowProduct(SequentialOp):
    """`[1, k]` by finite `[k, n]`, as `[parts, n]`: one sum for each `length` terms."""

    length: int

    def infer(self, x: TensorType, weights: TensorType) -> TensorType:
        product = MatMul().infer(x, weights)
        is_row = x.dtype == F32 and x.shape[:-1] == (1,)
        self.expect(is_row and self.length > 0, f"{x} is not a row of f32")
        return product.with_shape((sym.ceildiv(x.shape[1], self.length), weights.shape[1]))

    def evaluate(self, x: Array, weights: Array) -> Array:
        result = np.empty((-(-len(weights) // self.length), weights.shape[1]), F32)
        for number, sums in enumerate(result):
            part = slice(number * self.length, (number + 1) * self.length)
            sums[:] = MatMul().evaluate(x[:, part], weights[part])
        return result

    def write(
        self, builder: LoopBuilder, result: MutableArray, x: Operand, weights: Operand
    ) -> None:
        depth, columns = weights.shape
        strips = sym.ceildiv(columns, _STRIP)
        cycles = sym.floordiv(self.length * sym.minimum(columns, _STRIP), _WEIGHTS_PER_CYCLE)
        with builder.tasks((result.shape[0], strips), cycles) as (part, strip):
            first, left = part * self.length, strip * _STRIP
            width = sym.minimum(columns - left, _STRIP)
            places, count = (
                builder.scratch("places", I64, self.length),
                builder.variable("count", 0),
            )
            with builder.loop(sym.minimum(depth - first, self.length)) as offset:
                places[builder.index(count.value)] = index_value(first + offset)
                count.add(call(Fn.NOT, equal(x[0, first + offset], 0)))

            def add_rows(start: Dim, number: int) -> None:
                rows = [builder.index(places[start + n]) for n in range(number)]
                factors = [builder.snapshot("factor", x[0, row]) for row in rows]

                def with_term(column: Dim, total: Scalar, n: int) -> Scalar:
                    return call(Fn.MULADD, factors[n], weights[rows[n], column], total)

                for at in builder.elements(width):
                    add = functools.partial(with_term, left + at)
                    result[part, left + at] = functools.reduce(
                        add, range(number), result[part, left + at]
                    )

            for at in builder.elements(width):
                result[part, left + at] = literal(0, F32)
            found = builder.index(count.value)
            groups = sym.floordiv(found, _STREAMS)
            with builder.loop(groups) as group:
                add_rows(group * _STREAMS, _STREAMS)
            with builder.loop(found - groups * _STREAMS) as rest:
                add_rows(groups * _STREAMS + rest, 1)
