"""A Fourier transform of a fixed length as products with small matrices, which a GPU can run."""

from __future__ import annotations

import numpy as np

from lissom.compiler import sym
from lissom.compiler.graph.builder import Builder, Rule
from lissom.compiler.graph.ir import Value
from lissom.compiler.graph.types import Array
from lissom.compiler.loop.scalar import Fn
from lissom.compiler.ops import Elementwise, Fourier, MatMul, Pad, Reshape, Slice, Transpose
from lissom.compiler.ops.fourier.stockham import radices
from lissom.compiler.sym import Dim

_MAX_RADIX = 32
_MAX_DIRECT = 512
"""Up to this many numbers in a signal, one product is faster than several launches."""


def _as_products(builder: Builder, op: Fourier, x: Value, _roots: Value) -> Value | None:
    if not isinstance(length := op.length, int):
        return None
    batch, rows, *row_shape = x.shape
    x = builder.emit(Reshape((batch * rows, *row_shape)), x)
    if length * (1 if op.real else 2) <= _MAX_DIRECT:
        y = _product(builder, x, op)
    else:
        y = _passes(
            builder, _complex_input(builder, op, x), radices(length, _MAX_RADIX), op.inverse
        )
        y = builder.emit(Slice((0, 0, 0), (1, 1, 1), (batch * rows, *op.row_shapes[1])), y)
    y = builder.emit(Reshape((batch, rows, *op.row_shapes[1])), y)
    return builder.emit(Transpose((0, 2, 1, 3)), y) if op.transposed else y


def _product(builder: Builder, x: Value, op: Fourier) -> Value:
    rows = builder.emit(Reshape((x.shape[0], sym.product(x.shape[1:]))), x)
    product = builder.emit(MatMul(exact=True), rows, builder.constant(op.matrix(), x.dtype))
    return builder.emit(Reshape((x.shape[0], *op.row_shapes[1])), product)


def _complex_input(builder: Builder, op: Fourier, x: Value) -> Value:
    """A signal whose complex transform starts with the result of `op`."""
    if op.real and op.inverse:
        # Each inner bin also stands for its mirror image.
        weights = np.full((1, sym.evaluate(x.shape[1], {}), 2), 2)
        weights[0, [0, -1]] = 1, 0
        x = _scaled(builder, x, weights)
    return builder.emit(Pad((0, 0, 0), (0, op.length - x.shape[1], 2 - x.shape[2])), x)


def _passes(builder: Builder, x: Value, factors: list[int], inverse: bool) -> Value:
    """The Cooley-Tukey algorithm on `[rows, length, 2]`, with a product for each factor."""
    radix, *others = factors
    if not others:
        return _product(builder, x, Fourier(radix, inverse))
    rows, rest = x.shape[0], int(np.prod(others))

    def transposed(y: Value, height: int, width: int, shape: tuple[Dim, int]) -> Value:
        y = builder.emit(Reshape((rows, height, width, 2)), y)
        return builder.emit(Reshape((*shape, 2)), builder.emit(Transpose((0, 2, 1, 3)), y))

    y = _product(builder, transposed(x, radix, rest, (rows * rest, radix)), Fourier(radix, inverse))
    y = builder.emit(Reshape((rows, rest * radix, 2)), y)
    turns = np.outer(range(rest), range(radix)).reshape(1, -1, 1) / (rest * radix)
    angles = 2 * np.pi * (turns if inverse else -turns)
    flipped = builder.emit(Slice((0, 0, 1), (1, 1, -1), y.shape), y)
    terms = _scaled(builder, y, np.cos(angles)), _scaled(builder, flipped, np.sin(angles) * [-1, 1])
    y = transposed(builder.emit(Elementwise(Fn.ADD), *terms), rest, radix, (rows * radix, rest))
    return transposed(_passes(builder, y, others, inverse), radix, rest, (rows, rest * radix))


def _scaled(builder: Builder, x: Value, table: Array) -> Value:
    return builder.emit(Elementwise(Fn.MUL), x, builder.constant(table, x.dtype))


FOURIER_AS_PRODUCTS: tuple[Rule, ...] = ((Fourier, _as_products),)
