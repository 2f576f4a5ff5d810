"""Tables that depend on sizes alone: constants if the sizes are fixed, else kernels' work."""

from __future__ import annotations

import functools
import math

from lissom.compiler.graph.interpreter import evaluate
from lissom.compiler.graph.ir import Value
from lissom.compiler.graph.op import PureOp, symbols_in
from lissom.compiler.graph.structure import Constant
from lissom.compiler.graph.types import Array
from lissom.compiler.loop.scalar import F64, DType, Fn
from lissom.compiler.ops import Iota
from lissom.compiler.sym import Dim
from lissom.frontend.tensors.sizes import size_scalar
from lissom.frontend.tensors.tensor import Tensor, constant, elementwise, emit
from lissom.frontend.tensors.tracer import Tracer

_MAX_ELEMENTS = 1 << 22


def counting(tracer: Tracer, count: Dim, dtype: DType = F64) -> Tensor:
    """`0, 1, ..., count - 1`."""
    return emit(tracer, Iota(count)).astype(dtype)


def size_as(tracer: Tracer, size: Dim, dtype: DType = F64) -> Tensor:
    return size_scalar(tracer, size).astype(dtype)


def cos_of_turns(turns: Tensor, dtype: DType) -> Tensor:
    """`cos(2 pi turns)` from float64. It is exactly 0 where it should be."""
    nearest = abs(turns - elementwise(Fn.ROUND, turns))
    return elementwise(Fn.SIN, ((0.25 - nearest) * math.tau).astype(dtype))


def tabulated(x: Tensor) -> Tensor:
    """`x` as a constant if it can be one. Folding leaves what outgrows its inputs to run time."""

    @functools.cache
    def compute(value: Value) -> Array | None:
        op, size = value.op, value.tensor.size
        if isinstance(op, Constant):
            return op.data.read()
        is_modest = isinstance(size, int) and size <= _MAX_ELEMENTS
        if not is_modest or not isinstance(op, PureOp) or symbols_in(op):
            return None
        arrays = [array for array in map(compute, value.inputs) if array is not None]
        return evaluate(op, arrays) if len(arrays) == len(value.inputs) else None

    array = compute(x.value)
    return x if array is None else constant(x.tracer, array.copy())
