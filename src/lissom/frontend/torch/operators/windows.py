"""Convolution and pooling."""

from __future__ import annotations

import dataclasses
import functools
import math
import operator
from collections.abc import Sequence
from typing import TypeAlias

from lissom.compiler import sym
from lissom.compiler.graph.types import concrete, is_concrete
from lissom.compiler.loop.scalar import I64, Fn
from lissom.compiler.ops import Window
from lissom.compiler.sym import Dim, Shape
from lissom.errors import UnsupportedError
from lissom.frontend.tensors import Tensor, reductions, unpooling, windows
from lissom.frontend.tensors.arithmetic import minimum, where
from lissom.frontend.tensors.creation import iota
from lissom.frontend.tensors.indexing import take, take_along_axis
from lissom.frontend.tensors.resampling import along
from lissom.frontend.tensors.shaping import broadcast_to, squeeze, unsqueeze, view
from lissom.frontend.tensors.sizes import checked_size
from lissom.frontend.tensors.transposed_conv import conv_transpose
from lissom.frontend.torch.call import Call
from lissom.frontend.torch.registry import converts

_Amounts: TypeAlias = Dim | Sequence[Dim]
"""One for each spatial axis, or one for all."""


def _each(amounts: _Amounts, count: int) -> Shape:
    listed = tuple(amounts) if isinstance(amounts, Sequence) else (amounts,)
    return listed * count if len(listed) == 1 else listed


def _window(
    count: int, taps: _Amounts, strides: _Amounts, padding: _Amounts, dilations: _Amounts
) -> Window:
    fixed = [_each(amounts, count) for amounts in (taps, strides, dilations)]
    if not all(map(is_concrete, fixed)):
        raise UnsupportedError(
            "a window whose size or stride depends on a dynamic size is not supported"
        )
    sizes, steps, gaps = map(concrete, fixed)
    return Window(sizes, steps or sizes, gaps, _each(padding, count), _each(padding, count))


def _batched(x: Tensor, count: int) -> Tensor:
    """`x` with a batch axis before its channels and its `count` spatial axes."""
    return unsqueeze(x, range(count + 2 - x.rank))


def _like(result: Tensor, x: Tensor) -> Tensor:
    return squeeze(result, range(result.rank - x.rank))


@converts("convolution")
def _convolution(
    call: Call,
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None,
    strides: _Amounts,
    padding: _Amounts | str,
    dilations: _Amounts,
    transposed: bool,
    output_padding: _Amounts,
    groups: int,
) -> Tensor:
    count = weights.rank - 2
    image = _batched(call.operand(x), count)
    weights, bias = call.operand(weights), bias and call.operand(bias)
    amounts = 0 if isinstance(padding, str) else padding
    window = _window(count, windows.filter_taps(weights), strides, amounts, dilations)
    if padding == "same":
        window = windows.padded_to_same(window, image.shape[2:], extra_first=False)
    if not transposed:
        return _like(windows.conv(image, weights, bias, window, groups), x)
    after = tuple(map(operator.sub, window.after, _each(output_padding, count)))
    window = dataclasses.replace(window, after=after)
    return _like(conv_transpose(image, weights, bias, window, groups), x)


converts("conv1d conv2d conv3d conv1d.padding conv2d.padding conv3d.padding")(
    lambda call, x, weights, bias, strides, padding, dilations, groups: _convolution(
        call, x, weights, bias, strides, padding, dilations, False, 0, groups
    )
)
converts("conv_transpose1d conv_transpose2d.input conv_transpose3d.input")(
    lambda call, x, weights, bias, strides, padding, extra, groups, dilations: _convolution(
        call, x, weights, bias, strides, padding, dilations, True, extra, groups
    )
)


def _max_pool(
    count: int,
    call: Call,
    x: Tensor,
    taps: _Amounts,
    strides: _Amounts,
    padding: _Amounts,
    dilations: _Amounts,
    ceil_mode: bool,
    *,
    with_positions: bool,
) -> Tensor | list[Tensor | None]:
    image = _batched(call.operand(x), count)
    window = _window(count, taps, strides, padding, dilations)
    maxima = windows.pool(Fn.MAX, image, window, ceil_mode=ceil_mode)
    if not with_positions:
        return _like(maxima, x)
    found = (
        _like(unpooling.positions_of_maxima(image, maxima, window), x) if call.wants(1) else None
    )
    return [_like(maxima, x), found]


def _average_pool(
    count: int,
    call: Call,
    x: Tensor,
    taps: _Amounts,
    strides: _Amounts,
    padding: _Amounts,
    ceil_mode: bool,
    count_padding: bool,
    divisor: int | None = None,
) -> Tensor:
    image, window = _batched(call.operand(x), count), _window(count, taps, strides, padding, 1)
    if divisor is not None:
        return _like(windows.pool(Fn.ADD, image, window, ceil_mode=ceil_mode) / divisor, x)
    return _like(
        windows.average_pool(image, window, ceil_mode=ceil_mode, count_padding=count_padding), x
    )


def _bins(call: Call, length: Dim, count: Dim) -> tuple[Tensor, Tensor]:
    """`[count, width]`: the positions in each bin of an adaptive pool, and which ones count.

    A bin that is narrower than the widest repeats its last position.
    """
    tracer, count = call.tracer, checked_size(call.tracer, count)
    tracer.require(sym.at_least(length, 1), "an empty axis cannot be pooled")
    whole, parts = call.tensor(length, I64), call.tensor(sym.maximum(count, 1), I64)
    number = unsqueeze(iota(tracer, count), [1])
    last = ((number + 1) * whole - 1) / parts
    width = sym.minimum(sym.ceildiv(length, sym.maximum(count, 1)) + 1, length)
    places = number * whole / parts + iota(tracer, checked_size(tracer, width))
    return minimum(places, last), places <= last


def _even_window(lengths: Shape, sizes: Shape) -> Window | None:
    if not is_concrete((*lengths, *sizes)) or 0 in (*lengths, *sizes):
        return None
    taps, rests = zip(*map(divmod, concrete(lengths), concrete(sizes)), strict=True)
    return None if any(rests) else _window(len(taps), taps, taps, 0, 1)


def _adaptive_average_pool(count: int, call: Call, x: Tensor, sizes: _Amounts) -> Tensor:
    x, sizes, axes = call.operand(x), _each(sizes, count), range(x.rank - count, x.rank)
    if all(size == 1 for size in sizes):
        return reductions.mean(x, axes)
    if window := _even_window(x.shape[-count:], sizes):
        if math.prod(window.taps) == 1:
            return x
        return _like(windows.average_pool(_batched(x, count), window), x)
    for axis, size in zip(axes, sizes, strict=True):
        places, counted = _bins(call, x.shape[axis], size)
        counted = along(counted, axis, x.rank + 1)
        sums = reductions.total(where(counted, take(x, places, axis), 0), [axis + 1])
        x = squeeze(sums / reductions.total(counted.astype(x.dtype), [axis + 1]), [axis + 1])
    return x


def _adaptive_max_pool(count: int, call: Call, x: Tensor, sizes: _Amounts) -> list[Tensor]:
    x, spatial = call.operand(x), x.shape[-count:]
    found = broadcast_to(view(iota(call.tracer, sym.product(spatial)), spatial), x.shape)
    # From the last axis on, so that the first of equal elements wins.
    for axis, size in reversed([*enumerate(_each(sizes, count), x.rank - count)]):
        places, _ = _bins(call, x.shape[axis], size)
        candidates = take(x, places, axis)
        best = reductions.position_of_extreme(Fn.MAX, candidates, axis + 1)
        found = squeeze(take_along_axis(take(found, places, axis), best, axis + 1), [axis + 1])
        x = squeeze(reductions.reduce(Fn.MAX, candidates, [axis + 1]), [axis + 1])
    return [x, found]


for _count in (1, 2, 3):
    converts(f"max_pool{_count}d")(functools.partial(_max_pool, _count, with_positions=False))
    converts(f"max_pool{_count}d_with_indices")(
        functools.partial(_max_pool, _count, with_positions=True)
    )
    converts(f"avg_pool{_count}d")(functools.partial(_average_pool, _count))
    converts(f"adaptive_avg_pool{_count}d" + f" _adaptive_avg_pool{_count}d" * (_count > 1))(
        functools.partial(_adaptive_average_pool, _count)
    )
    converts(f"adaptive_max_pool{_count}d")(functools.partial(_adaptive_max_pool, _count))


@converts("col2im")
def _fold(
    call: Call,
    x: Tensor,
    sizes: _Amounts,
    taps: _Amounts,
    dilations: _Amounts,
    padding: _Amounts,
    strides: _Amounts,
) -> Tensor:
    spatial = tuple(checked_size(call.tracer, size) for size in _each(sizes, 2))
    image = unpooling.fold(
        _batched(call.operand(x), 1), spatial, _window(2, taps, strides, padding, dilations)
    )
    return squeeze(image, range(3 - x.rank))
