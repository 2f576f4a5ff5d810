"""Tables that depend only on sizes. They are constants if the sizes are fixed."""

from __future__ import annotations

import functools
import math

import numpy as np

from lissom.compiler import sym
from lissom.compiler.graph.interpreter import evaluate
from lissom.compiler.graph.ir import Value
from lissom.compiler.graph.op import PureOp, symbols_in
from lissom.compiler.graph.structure import Constant
from lissom.compiler.graph.types import Array
from lissom.compiler.loop.scalar import I64, DType, Fn
from lissom.compiler.sym import MAX_SIZE, Dim
from lissom.frontend.tensors.indexing import narrow
from lissom.frontend.tensors.reductions import total
from lissom.frontend.tensors.shaping import view
from lissom.frontend.tensors.sizes import checked_size, read_elements, size_scalar
from lissom.frontend.tensors.tensor import Tensor, constant, elementwise
from lissom.frontend.tensors.tracer import Tracer

_MAX_ELEMENTS = 1 << 22
_POWERS = 2 ** np.arange(MAX_SIZE.bit_length() + 1, dtype=I64)


def cos_of_turns(turns: Tensor, dtype: DType) -> Tensor:
    """`cos(2 pi turns)` from float64. It is exactly 0 where it should be."""
    nearest = abs(turns - elementwise(Fn.ROUND, turns))
    return elementwise(Fn.SIN, ((0.25 - nearest) * math.tau).astype(dtype))


def tabulated(x: Tensor) -> Tensor:
    """`x` as a constant if possible. Ordinary folding skips results larger than their inputs."""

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


def doublings_to_reach(tracer: Tracer, size: Dim) -> Dim:
    """The least `n` for which `2**n` is at least `size`."""
    too_small = constant(tracer, _POWERS[:-1]) < size_scalar(tracer, size)
    [count] = read_elements(total(too_small.astype(I64), [0]))
    return sym.minimum(checked_size(tracer, count), len(_POWERS) - 1)


def power_of_two(tracer: Tracer, exponent: Dim) -> Tensor:
    """An int64 scalar. The exponent is at most what `doublings_to_reach` can give."""
    return view(narrow(constant(tracer, _POWERS), 0, exponent, 1), ())
