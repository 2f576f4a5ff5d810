"""Tensors made from a few numbers."""

from __future__ import annotations

from collections.abc import Sequence

from lissom.compiler import sym
from lissom.compiler.graph.builder import scalar_of
from lissom.compiler.loop.scalar import F64, I64, DType, Fn
from lissom.compiler.ops import Iota
from lissom.compiler.sym import Dim
from lissom.frontend.tensors.shaping import broadcast_to, view
from lissom.frontend.tensors.sizes import checked_size, read_elements
from lissom.frontend.tensors.tensor import Tensor, elementwise, emit
from lissom.frontend.tensors.tracer import Tracer

_ZERO_STEP = "the step of a range cannot be 0"


def full(shape: Sequence[Dim], scalar: Tensor) -> Tensor:
    return broadcast_to(scalar, tuple(checked_size(scalar.tracer, dim) for dim in shape))


def iota(tracer: Tracer, count: Dim, dtype: DType = I64) -> Tensor:
    """`0, 1, ..., count - 1`."""
    return emit(tracer, Iota(count)).astype(dtype)


def positions(x: Tensor, axis: int) -> Tensor:
    """Each element's index along `axis`, as int64 that broadcast against `x`."""
    axis = x.axis(axis)
    shape = [size if other == axis else 1 for other, size in enumerate(x.shape)]
    return view(iota(x.tracer, x.shape[axis]), shape)


def arange(start: Tensor, limit: Tensor, step: Tensor) -> Tensor:
    """From scalars of one dtype."""
    tracer = start.tracer
    if start.dtype.kind == "f":
        [is_zero] = read_elements(elementwise(Fn.EQUAL, step, 0))
        tracer.require(1 - sym.equal(is_zero, 1), _ZERO_STEP)
        quotient = (limit - start).astype(F64) / step.astype(F64)
        [count] = read_elements(elementwise(Fn.CEIL, quotient).astype(I64))
    else:
        [first], [end], [stride] = map(read_elements, (start, limit, step))
        tracer.require(1 - sym.equal(stride, 0), _ZERO_STEP)
        count = end - first if stride == 1 else -sym.floordiv(first - end, stride)
    result = iota(tracer, checked_size(tracer, sym.maximum(count, 0)), start.dtype)
    if scalar_of(step.value) != 1:
        result = result * step
    return result if scalar_of(start.value) == 0 else result + start
