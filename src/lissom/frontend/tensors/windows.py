"""Convolution and pooling of channels-first tensors, `[batch, channels, *spatial]`."""

from __future__ import annotations

import dataclasses
import math

from lissom.compiler import sym
from lissom.compiler.graph.types import concrete, is_concrete
from lissom.compiler.loop.scalar import Fn
from lissom.compiler.ops import Conv, Pool, Window
from lissom.compiler.sym import Dim, Shape
from lissom.frontend.diagnostics import ShapeError
from lissom.frontend.tensors.creation import full
from lissom.frontend.tensors.shaping import conform, move_axis, transpose, view
from lissom.frontend.tensors.static_values import not_static_error
from lissom.frontend.tensors.tensor import Tensor


def padded_to_same(window: Window, spatial: Shape, *, extra_first: bool) -> Window:
    """`window` with the least padding that gives `ceil(size / stride)` positions on each axis."""
    totals = [
        sym.maximum((sym.ceildiv(size, stride) - 1) * stride + span - size, 0)
        for size, stride, span in zip(spatial, window.strides, _spans(window), strict=True)
    ]
    before = tuple(sym.floordiv(total + int(extra_first), 2) for total in totals)
    after = tuple(total - first for total, first in zip(totals, before, strict=True))
    return dataclasses.replace(window, before=before, after=after)


def filter_taps(weights: Tensor) -> tuple[int, ...]:
    """The spatial sizes of a convolution's weights."""
    if not is_concrete(weights.shape):
        raise not_static_error(weights.tracer, "the shape of the weights", *weights.shape)
    return concrete(weights.shape[2:])


def check_filter(x: Tensor, weights: Tensor, window: Window) -> None:
    if weights.rank != x.rank or filter_taps(weights) != window.taps:
        raise ShapeError(
            f"the weights {weights.type} do not fit {x.type} and a window of {list(window.taps)}"
        )


def conv(x: Tensor, weights: Tensor, bias: Tensor | None, window: Window, groups: int) -> Tensor:
    """The weights are `[output channels, input channels of a group, *taps]`."""
    check_filter(x, weights, window)
    outputs, inputs = concrete(weights.shape[:2])
    if groups < 1 or outputs % groups:
        raise ShapeError(f"{outputs} output channels do not divide into {groups} groups")
    message = "the input has {0} channels, but the weights are for {1}"
    x.tracer.require_equal(x.shape[1], inputs * groups, message)
    image = channels_last(view(x, (x.shape[0], inputs * groups, *x.shape[2:])), window)
    result = image.apply(Conv(window, groups), transpose(weights, [*range(2, x.rank), 1, 0]))
    if bias is not None:
        result = result + conform(bias, [outputs], "the bias")
    return move_axis(result, -1, 1)


def pool(fn: Fn, x: Tensor, window: Window, *, ceil_mode: bool = False) -> Tensor:
    """By MAX or ADD. With `ceil_mode`, the last window may overhang if it starts in the input."""
    window = _overhanging(window) if ceil_mode else window
    return move_axis(channels_last(x, window).apply(Pool(fn, window)), -1, 1)


def average_pool(
    x: Tensor, window: Window, *, ceil_mode: bool = False, count_padding: bool = False
) -> Tensor:
    """The overhang of `ceil_mode` never counts towards the divisor."""
    wide = _overhanging(window) if ceil_mode else window
    sums = channels_last(x, wide).apply(Pool(Fn.ADD, wide))
    counted, rest = x.shape[2:], wide
    if count_padding:
        after = tuple(map(sym.minimum, window.after, wide.after))
        counted = tuple(map(sym.total, zip(window.before, counted, after, strict=True)))
        overhang = tuple(whole - part for whole, part in zip(wide.after, after, strict=True))
        rest = dataclasses.replace(wide, before=(0,) * len(after), after=overhang)
    if all(amount == 0 for amount in (*rest.before, *rest.after)):
        return move_axis(sums / math.prod(window.taps), -1, 1)
    counts = full((1, *counted, 1), x.scalar(1)).apply(Pool(Fn.ADD, rest))
    return move_axis(sums / view(counts, (1, *sums.shape[1:-1], 1)), -1, 1)


def _spans(window: Window) -> list[int]:
    return [(taps - 1) * step + 1 for taps, step in zip(window.taps, window.dilations, strict=True)]


def _overhanging(window: Window) -> Window:
    """Pads by `stride - 1` to round the size up, but never so much that a window starts there."""
    axes = zip(window.after, window.strides, _spans(window), strict=True)
    after = tuple(sym.minimum(amount + stride - 1, span - 1) for amount, stride, span in axes)
    return dataclasses.replace(window, after=after)


def channels_last(x: Tensor, window: Window) -> Tensor:
    axes = zip(x.shape[2:], window.before, window.after, _spans(window), strict=True)
    for axis, (size, before, after, span) in enumerate(axes, 2):
        least: Dim = span - before - after
        message = f"axis {axis} has size {{0}}, but the window needs at least {{1}}"
        x.tracer.require(sym.at_least(size, least), message, size, least)
    return move_axis(x, 1, -1)
