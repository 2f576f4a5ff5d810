"""Lets a convolution read shuffled channels where they lie, so that no kernel moves them.

A shuffle sees a pixel's channels as a matrix, and transposes it. Work on each channel by itself can
as well come before it, with its weights permuted. A convolution that then mixes the channels
permutes its weights too, and reads the matrix row by row.
"""

from __future__ import annotations

from lissom.compiler import sym
from lissom.compiler.graph.builder import Builder, Rule
from lissom.compiler.graph.ir import Value
from lissom.compiler.graph.structure import Constant
from lissom.compiler.ops import Conv, Elementwise, Reshape, Slice, Transpose, Window
from lissom.compiler.passes.packed_products import is_depthwise
from lissom.compiler.sym import Dim

_MAX_STEPS = 8
"""Between a shuffle and the convolution that reads it."""
_MAX_ROWS = 8
"""ShuffleNet's most groups. With many more, a window's taps would be too short."""


def _swap(rank: int) -> Transpose:
    return Transpose((*range(rank - 2), rank - 1, rank - 2))


def _before_shuffle(builder: Builder, x: Value, steps: int) -> Value | None:
    """`[..., rows, columns]`, whose transpose has the channels of `x`."""
    if isinstance(x.op, Reshape):
        [swapped] = x.inputs
        is_shuffle = swapped.shape[:-2] == x.shape[:-1] and swapped.op == _swap(x.rank + 1)
        return swapped.inputs[0] if is_shuffle else None
    variables = [y for y in dict.fromkeys(x.inputs) if not isinstance(y.op, Constant)]
    is_window = isinstance(x.op, Conv) and is_depthwise(x.op, x.inputs[1])
    is_per_channel = isinstance(x.op, Elementwise) or (is_window and variables == [x.inputs[0]])
    if not (steps and is_per_channel and [y.shape[-1:] for y in variables] == [x.shape[-1:]]):
        return None
    if (matrix := _before_shuffle(builder, variables[0], steps - 1)) is None:
        return None
    *pixels, rows, columns = matrix.shape
    flat = builder.emit(Reshape((*pixels, rows * columns)), matrix)
    operands = [flat if y is variables[0] else _unshuffled(builder, y, rows) for y in x.inputs]
    assert x.op is not None
    return builder.emit(Reshape((*x.shape[:-1], rows, columns)), builder.emit(x.op, *operands))


def _unshuffled(builder: Builder, x: Value, rows: Dim) -> Value:
    """A constant with an element for each channel, in their order before the shuffle."""
    if x.shape[-1] == 1:
        return x
    matrix = builder.emit(Reshape((*x.shape[:-1], sym.floordiv(x.shape[-1], rows), rows)), x)
    return builder.emit(Reshape(x.shape), builder.emit(_swap(matrix.rank), matrix))


def _chunk_of(x: Value) -> tuple[Value, int, int]:
    """A tensor, into how many equal chunks its channels are split, and which of them `x` is."""
    if isinstance(x.op, Slice) and set(x.op.steps) == {1}:
        [whole], width, start = x.inputs, x.shape[-1], x.op.starts[-1]
        count, number = (sym.floordiv(size, width) for size in (whole.shape[-1], start))
        is_chunk = (*x.shape[:-1], count * width, number * width) == (*whole.shape, start)
        if is_chunk and isinstance(count, int) and isinstance(number, int) and count:
            return whole, count, number
    return x, 1, 0


def _conv(builder: Builder, op: Conv, x: Value, weights: Value) -> Value | None:
    ones, zeros = (1,) * (x.rank - 2), (0,) * (x.rank - 2)
    is_pointwise = op.window == Window(ones, ones, ones, zeros, zeros)
    if not is_pointwise or is_depthwise(op, weights) or not isinstance(weights.op, Constant):
        return None
    whole, chunks, chunk = _chunk_of(x)
    if (matrix := _before_shuffle(builder, whole, _MAX_STEPS)) is None:
        return None
    (*pixels, rows, columns), (depth, outputs) = matrix.shape, weights.shape[-2:]
    if not isinstance(rows, int) or not 1 < rows <= _MAX_ROWS or sym.mod(depth, rows) != 0:
        return None
    by_column = builder.emit(Reshape((sym.floordiv(depth, rows), rows, outputs)), weights)
    by_row = builder.emit(Transpose((1, 0, 2)), by_column)
    if op.groups == chunks == 1:
        flat = builder.emit(Reshape(x.shape), matrix)
        return builder.emit(op, flat, builder.emit(Reshape(weights.shape), by_row))
    # A group or a chunk has some columns of each row, so the rows become the taps of a window.
    count, width = sym.product(pixels), sym.floordiv(columns, chunks)
    image = builder.emit(Reshape((count, rows * chunks, width)), matrix)
    reach = Slice((0, chunk, 0), (1, 1, 1), (count, (rows - 1) * chunks + 1, width))
    conv = Conv(Window((rows,), (1,), (chunks,), (0,), (0,)), op.groups)
    result = builder.emit(conv, builder.emit(reach, image), by_row)
    return builder.emit(Reshape((*x.shape[:-1], outputs)), result)


SHUFFLES: tuple[Rule, ...] = ((Conv, _conv),)
