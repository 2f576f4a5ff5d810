"""Turns each matmul and convolution into a product with packed panels, or a depthwise window.

Folding then packs constant weights at compile time. Other operands are packed inside the kernel.
"""

from __future__ import annotations

from lissom.compiler import sym
from lissom.compiler.graph.builder import Builder, Rule
from lissom.compiler.graph.ir import Value
from lissom.compiler.graph.types import concrete
from lissom.compiler.ops import (
    Conv,
    DepthwiseConv,
    MatMul,
    PackedConv,
    PackedMatMul,
    PackPanels,
    Reshape,
    Transpose,
)

_SWAP_FIRST_TWO = Transpose((1, 0, 2))


def _matmul(builder: Builder, op: MatMul, a: Value, b: Value) -> Value:
    shape = op.infer(a.tensor, b.tensor).shape
    if all(size == 1 for size in b.shape[:-2]):
        a = builder.emit(Reshape((sym.product(a.shape[:-1]), a.shape[-1])), a)
        b = builder.emit(Reshape(b.shape[-2:]), b)
    product = builder.emit(PackedMatMul(shape[-1]), a, builder.emit(PackPanels(), b))
    return builder.emit(Reshape(shape), product)


def _conv(builder: Builder, op: Conv, x: Value, weights: Value) -> Value:
    window, shape = op.window, op.infer(x.tensor, weights.tensor).shape
    *taps, inputs, outputs = concrete(weights.shape)
    if inputs == 1 and outputs == op.groups > 1:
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


PACK: tuple[Rule, ...] = ((MatMul, _matmul), (Conv, _conv))
