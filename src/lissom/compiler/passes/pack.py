"""Turns each matmul and convolution into a product with packed panels, or a depthwise window.

Folding then packs constant weights at compile time. Other operands are packed inside the kernel.
"""

from __future__ import annotations

from lissom.compiler import sym
from lissom.compiler.graph.builder import Builder, Rule
from lissom.compiler.graph.ir import Value
from lissom.compiler.graph.structure import Constant
from lissom.compiler.graph.types import concrete
from lissom.compiler.loop.scalar import Fn
from lissom.compiler.ops import (
    Conv,
    DepthwiseConv,
    Elementwise,
    MatMul,
    PackedConv,
    PackedMatMul,
    PackPanels,
    Pool,
    Reduce,
    Reshape,
    Transpose,
)

_FEW_CHANNELS = 4
_LONG_ROW = 32
_SMALL_WEIGHTS = 16384
_WIDE_IMAGE = 24
_MAX_EPILOGUE_STEPS = 8
_SWAP_FIRST_TWO = Transpose((1, 0, 2))


def _matmul(builder: Builder, op: MatMul, a: Value, b: Value) -> Value:
    shape = op.infer(a.tensor, b.tensor).shape
    has_own_matrix = a.shape[:-2] == b.shape[:-2] and not isinstance(b.op, Constant)
    if shape[-1] == 1 or (shape[-2] == 1 and has_own_matrix):
        return builder.emit(Reshape(shape), _by_vector(builder, a, b))
    if all(size == 1 for size in b.shape[:-2]) and not _takes_rows_from_window(a, b):
        a = builder.emit(Reshape((sym.product(a.shape[:-1]), a.shape[-1])), a)
        b = builder.emit(Reshape(b.shape[-2:]), b)
    product = builder.emit(PackedMatMul(shape[-1]), a, builder.emit(PackPanels(), b))
    return builder.emit(Reshape(shape), product)


def _takes_rows_from_window(a: Value, weights: Value) -> bool:
    """Whether to keep the image's rows apart, so that a depthwise convolution can fuse into them.

    That pays while the image is wide and the weights stay in cache.
    """
    return (
        isinstance(weights.op, Constant)
        and sym.bounds(weights.tensor.size)[1] <= _SMALL_WEIGHTS
        and sym.bounds(a.shape[-2])[1] >= _WIDE_IMAGE
        and _is_epilogue_of_window(a, _MAX_EPILOGUE_STEPS)
    )


def _is_epilogue_of_window(x: Value, steps: int) -> bool:
    if steps == 0 or not isinstance(x.op, Elementwise):
        return False
    return any(
        isinstance(y.op, DepthwiseConv) or _is_epilogue_of_window(y, steps - 1) for y in x.inputs
    )


def _by_vector(builder: Builder, a: Value, b: Value) -> Value:
    """With one row or column, each element of the matrix is read once, so packing cannot pay."""
    swap = Transpose((*range(a.rank - 2), a.rank - 1, a.rank - 2))
    along_rows = b.shape[-1] == 1 or (isinstance(b.op, Transpose) and b.op.axes[-2] == b.rank - 1)
    pair = (a, builder.emit(swap, b)) if along_rows else (builder.emit(swap, a), b)
    axis = a.rank - 1 if along_rows else a.rank - 2
    return builder.emit(Reduce(Fn.ADD, (axis,)), builder.emit(Elementwise(Fn.MUL), *pair))


def _pool(builder: Builder, op: Pool, x: Value) -> Value | None:
    """Makes each channel an image of its own, where a few would leave most of a vector empty.

    That also spares the transpose of an input that is channels-first.
    """
    batch, *spatial, channels = x.shape
    to_first = Transpose((0, x.rank - 1, *range(1, x.rank - 1)))
    is_first = x.op == to_first.inverse and sym.bounds(spatial[-1])[1] >= _LONG_ROW
    if channels == 1 or not (is_first or sym.bounds(channels)[1] <= _FEW_CHANNELS):
        return None
    planes = builder.emit(Reshape((batch * channels, *spatial, 1)), builder.emit(to_first, x))
    pooled = builder.emit(op, planes)
    result = builder.emit(Reshape((batch, channels, *pooled.shape[1:-1])), pooled)
    return builder.emit(to_first.inverse, result)


def _conv(builder: Builder, op: Conv, x: Value, weights: Value) -> Value:
    window, shape = op.window, op.infer(x.tensor, weights.tensor).shape
    *taps, inputs, outputs = concrete(weights.shape)
    if inputs == 1 and outputs == op.groups:
        weights = builder.emit(Reshape((*taps, outputs)), weights)
        return builder.emit(DepthwiseConv(window), x, weights)
    pointwise = all(number == 1 for number in (*taps, *window.strides, op.groups))
    if pointwise and window.padding().padded(x.shape) == x.shape:
        return builder.emit(MatMul(), x, weights)
    columns = outputs // op.groups
    grouped = builder.emit(Reshape((sym.product(weights.shape[:-1]), op.groups, columns)), weights)
    panels = builder.emit(PackPanels(), builder.emit(_SWAP_FIRST_TWO, grouped))
    product = builder.emit(PackedConv(window, columns), x, panels)
    return builder.emit(Reshape(shape), builder.emit(_SWAP_FIRST_TWO, product))


PACK: tuple[Rule, ...] = ((MatMul, _matmul), (Conv, _conv), (Pool, _pool))
