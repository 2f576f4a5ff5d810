"""Running sums, products and extremes."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from lissom.compiler import sym
from lissom.compiler.graph.op import SequentialOp
from lissom.compiler.graph.types import Array, TensorType
from lissom.compiler.loop.builder import LoopBuilder, MutableArray
from lissom.compiler.loop.scalar import Fn, Scalar, call, cast, where
from lissom.compiler.loop.stage import Operand
from lissom.compiler.ops.reduce import REDUCERS, accumulator
from lissom.compiler.sym import Dim

_TASK_COLUMNS = 256


@dataclass(frozen=True)
class Accumulate(SequentialOp):
    """Combines each element with all before it along `axis`, strictly in order.

    Floats are summed in f64. A sum `of_logs` takes and gives logarithms.
    """

    reducer: Fn
    axis: int
    of_logs: bool = False

    def infer(self, x: TensorType) -> TensorType:
        kinds = ("f" if self.reducer is Fn.ADD else "") if self.of_logs else "iuf"
        self.expect(self.reducer in REDUCERS and x.dtype.kind in kinds, f"cannot combine {x}")
        self.expect(0 <= self.axis < x.rank, f"{x} has no axis {self.axis}")
        return x

    def evaluate(self, x: Array) -> Array:
        combine = np.logaddexp if self.of_logs else REDUCERS[self.reducer]
        result: Array = combine.accumulate(x, self.axis, accumulator(self.reducer, x.dtype))
        return result.astype(x.dtype)

    def write(self, builder: LoopBuilder, result: MutableArray, x: Operand) -> None:
        before, (length, *after) = x.shape[: self.axis], x.shape[self.axis :]
        width, cycles = sym.product(after), 100 if self.of_logs else 3
        dtype = accumulator(self.reducer, x.dtype)
        if width == 1:
            with builder.tasks(before, cycles * length) as row:
                first = (*row, 0, *[0] * len(after))
                total = builder.variable("total", cast(x[first], dtype))
                result[first] = x[first]
                with builder.loop(length - 1) as done:
                    index = (*row, done + 1, *[0] * len(after))
                    total.set(self._combine(total.value, cast(x[index], dtype)))
                    result[index] = cast(total.value, x.dtype)
            return
        tasks = (*before, sym.ceildiv(width, _TASK_COLUMNS))
        cycles_each = sym.ceildiv(cycles * length * sym.minimum(width, _TASK_COLUMNS), 8)
        with builder.tasks(tasks, cycles_each) as task:
            start = task[-1] * _TASK_COLUMNS
            totals = builder.scratch("totals", dtype, _TASK_COLUMNS)

            def advance(step: Dim, offset: Dim) -> None:
                index = (*task[:-1], step, *sym.unflatten(start + offset, after))
                value = cast(x[index], dtype)
                totals[offset] = value if step == 0 else self._combine(totals[offset], value)
                result[index] = cast(totals[offset], x.dtype)

            columns = sym.minimum(width - start, _TASK_COLUMNS)
            builder.vector_loop(columns, lambda offset: advance(0, offset))
            with builder.loop(length - 1) as done:
                builder.vector_loop(columns, lambda offset: advance(done + 1, offset))

    def _combine(self, total: Scalar, value: Scalar) -> Scalar:
        if not self.of_logs:
            return call(self.reducer, total, value)
        high, low = call(Fn.MAX, total, value), call(Fn.MIN, total, value)
        ratio = call(Fn.EXP, low - high)
        rounded = ratio + 1
        # This is log1p(ratio): the logarithm, corrected for the rounding error of the sum.
        gain = call(Fn.LOG, rounded) + (ratio - (rounded - 1)) / rounded
        return where(call(Fn.ABS, high) < math.inf, high + gain, high)
