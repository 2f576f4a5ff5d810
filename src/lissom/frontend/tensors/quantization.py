"""Linear quantisation: a code stands for `(code - zero) * scale`."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence

from lissom.compiler import sym
from lissom.compiler.graph.structure import Constant
from lissom.compiler.loop.narrow import NARROW, bit_width, finite_range, is_float
from lissom.compiler.loop.scalar import F32, I32, U8, DType, Fn
from lissom.frontend.tensors.arithmetic import clip, equal, maximum, minimum, where
from lissom.frontend.tensors.casts import saturated
from lissom.frontend.tensors.indexing import narrow, pad, take
from lissom.frontend.tensors.reductions import reduce
from lissom.frontend.tensors.shaping import aligned, ravel, stack, unsqueeze, view
from lissom.frontend.tensors.tensor import Tensor, elementwise


def encode(steps: Tensor, zero: Tensor | None, dtype: DType, *, saturate: bool = True) -> Tensor:
    """The code nearest to a number of `steps` from `zero`. Only floats can fail to `saturate`."""
    if is_float(dtype):
        if zero is not None:
            # Subtracting keeps the sign of -0.
            steps = steps - (0 - zero.astype(steps.dtype))
        return saturated(steps, dtype) if saturate else steps.astype(dtype)
    steps = elementwise(Fn.ROUND, steps)
    if zero is not None:
        steps = steps + zero.astype(steps.dtype)
    # A cast saturates, but not to a narrow dtype.
    return (clip(steps, *finite_range(dtype)) if dtype in NARROW else steps).astype(dtype)


def centered(codes: Tensor, zero: Tensor | None) -> Tensor:
    """`codes - zero`, as int32 or float32."""
    dtype = F32 if is_float(codes.dtype) or (zero is not None and is_float(zero.dtype)) else I32
    wide = codes.astype(dtype)
    return wide if zero is None else wide - aligned(zero.astype(dtype), codes.shape)


def decode(codes: Tensor, scale: Tensor, zero: Tensor | None = None) -> Tensor:
    """Dequantises `codes` to float32."""
    return centered(codes, zero).astype(F32) * aligned(scale.astype(F32), codes.shape)


def quantize_to_range(x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The uint8 codes, scale and zero point that span 0 and all of `x`."""
    flat = ravel(x)
    low = minimum(view(reduce(Fn.MIN, flat, [0]), ()), 0)
    high = maximum(view(reduce(Fn.MAX, flat, [0]), ()), 0)
    scale = where(equal(low, high), 1, (high - low) / 255)
    zero = encode(-low / scale, None, U8)
    return encode(x / scale, zero, U8), scale, zero


def by_blocks(
    function: Callable[..., Tensor], x: Tensor, parameters: Sequence[Tensor], axis: int, block: int
) -> Tensor:
    """An elementwise `function` of `x` and of `parameters` that each serve a `block` of `axis`."""
    axis = x.axis(axis)
    before, length, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
    if isinstance(length, int):
        block = min(block, max(length, 1))
    count = sym.ceildiv(length, block)
    for parameter in parameters:
        message = f"{{1}} blocks of {block} need as many scales and zero points, not {{0}}"
        x.tracer.require_equal(parameter.shape[parameter.axis(axis)], count, message)
    filling = [count * block - length if other == axis else 0 for other in range(x.rank)]
    blocks = view(pad(x, [0] * x.rank, filling, x.scalar(0)), (*before, count, block, *after))
    result = function(
        blocks, *(aligned(unsqueeze(p, [axis + 1]), blocks.shape) for p in parameters)
    )
    return narrow(view(result, (*before, count * block, *after)), axis, 0, length)


def bit_fields(words: Tensor, bits: int, starts: Iterable[int] | None = None) -> Tensor:
    """The fields of the bytes in `words`, or those at `starts`, in turn along the last axis."""
    fields = [(words >> start) & (2**bits - 1) for start in starts or range(0, 8, bits)]
    return view(stack(fields, -1), (*words.shape[:-1], words.shape[-1] * len(fields)))


def take_codes(table: Tensor, indices: Tensor, axis: int) -> Tensor:
    """`take`. A constant table of 4-bit integers is stored with two of them to a byte."""
    is_constant = isinstance(table.value.op, Constant)
    if not is_constant or bit_width(table.dtype) != 4 or axis == table.rank - 1:
        return take(table, indices, axis)
    width, rest = table.shape[-1], [0] * (table.rank - 1)
    nibbles = table.astype(U8) & 15
    nibbles = pad(nibbles, [*rest, 0], [*rest, sym.mod(width, 2)], nibbles.scalar(0))
    pairs = view(nibbles, (*table.shape[:-1], sym.ceildiv(width, 2), 2))
    words = view(narrow(pairs, -1, 0, 1) | narrow(pairs, -1, 1, 1) << 4, pairs.shape[:-1])
    return narrow(bit_fields(take(words, indices, axis), 4), -1, 0, width).astype(table.dtype)
