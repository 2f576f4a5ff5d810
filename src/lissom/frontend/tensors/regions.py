"""Pools boxes of images, `[batch, channels, height, width]`, into bins.

A box is `x1, y1, x2, y2`, and `images` holds the number of each box's image.
"""

from __future__ import annotations

from collections.abc import Callable

from lissom.compiler import sym
from lissom.compiler.loop.scalar import I64, Fn
from lissom.compiler.ops import PoolRegions
from lissom.compiler.sym import Dim
from lissom.frontend.diagnostics import ShapeError
from lissom.frontend.tensors.arithmetic import (
    ceil,
    clip,
    equal,
    floor,
    maximum,
    minimum,
    sign,
    where,
)
from lissom.frontend.tensors.creation import iota
from lissom.frontend.tensors.indexing import narrow
from lissom.frontend.tensors.reductions import reduce, total
from lissom.frontend.tensors.resampling import whole_size
from lissom.frontend.tensors.sampling import pixel_offsets, pixel_table
from lissom.frontend.tensors.shaping import broadcast_to, conform, move_axis, view
from lissom.frontend.tensors.sizes import checked_size, read_elements, size_as, size_scalar
from lissom.frontend.tensors.tensor import Tensor

_END = -1
"""The offset of a tap that its bin does not have."""


def roi_align(
    x: Tensor,
    boxes: Tensor,
    images: Tensor,
    bins: tuple[Dim, Dim],
    reducer: Fn,
    *,
    samples: int,
    aligned: bool,
) -> Tensor:
    """ADD gives the mean of bilinear samples, and MAX the largest of their weighted corners.

    A bin has `samples` along each axis or, if that is not positive, one for each pixel that it
    spans. If `aligned`, the middle of the first pixel is at 0.5 and not at 0.
    """
    tracer = x.tracer

    def taps(axis: int, start: Tensor, end: Tensor, bin_count: Dim) -> tuple[Tensor, Tensor]:
        start, end = (start - 0.5, end - 0.5) if aligned else (start, end)
        extent = end - start if aligned else maximum(end - start, 1)
        step = extent / size_as(tracer, bin_count, x.dtype)
        low = start + _numbers(x, bin_count) * step
        length = size_as(tracer, x.shape[axis], x.dtype)
        if samples > 0:
            count = taken = x.scalar(samples)
            skipped, most = x.scalar(0), checked_size(tracer, samples)
        else:
            # Samples are over half a pixel apart, and one outside the image stands for all there.
            count = ceil(step)
            skipped = clip(floor((-2 - low) * count / step), 0, maximum(count - 1, 0))
            taken = minimum(count - skipped, 2 * length + 8)
            most = _most(taken)
        # Each sample has two taps, one on either side.
        tap = iota(tracer, 2 * most, x.dtype)
        number, side = floor(tap / 2), tap - 2 * floor(tap / 2)
        at = low + (skipped + number + 0.5) * step / count
        is_inside = (at >= -1) & (at <= length)
        at = clip(at, 0, length - 1)
        pixels = where(is_inside, minimum(floor(at) + side, length - 1), -1)
        weights = where(equal(side, 0), 1 - (at - floor(at)), at - floor(at))
        weights = where(is_inside, weights / count if reducer is Fn.ADD else weights, 0)
        return where(number < taken, pixel_offsets(x, axis, pixels), _END), weights

    return _pool(x, boxes, images, bins, reducer, taps)


def roi_pool(x: Tensor, boxes: Tensor, images: Tensor, bins: tuple[Dim, Dim]) -> Tensor:
    """The largest pixel of each bin, or 0. The corners are rounded, and both are in the box."""

    def taps(axis: int, start: Tensor, end: Tensor, bin_count: Dim) -> tuple[Tensor, Tensor]:
        start, end = _rounded(start), _rounded(end)
        step = maximum(end - start + 1, 1) / size_as(x.tracer, bin_count, x.dtype)
        number, length = _numbers(x, bin_count), size_as(x.tracer, x.shape[axis], x.dtype)
        first = clip(floor(number * step) + start, 0, length)
        limit = clip(ceil((number + 1) * step) + start, 0, length)
        pixels = first + iota(x.tracer, _most(limit - first), x.dtype)
        offsets = where(pixels < limit, pixel_offsets(x, axis, pixels), _END)
        return offsets, broadcast_to(x.scalar(1), offsets.shape)

    return _pool(x, boxes, images, bins, Fn.MAX, taps)


def _pool(
    x: Tensor,
    boxes: Tensor,
    images: Tensor,
    bins: tuple[Dim, Dim],
    reducer: Fn,
    taps: Callable[[int, Tensor, Tensor, Dim], tuple[Tensor, Tensor]],
) -> Tensor:
    """`taps` gives an axis's offsets and weights, from the boxes' ends on it and its bin count."""
    if x.rank != 4:
        raise ShapeError(f"the images must have rank 4, not {x.rank}")
    tracer, count = x.tracer, images.type.size
    boxes = view(conform(boxes, (count, 4), "the tensor of boxes"), (count, 1, 4))
    images = view(conform(images, [count], "the vector of image numbers"), (count, 1, 1))
    is_stray = (images < 0) | (images >= size_scalar(tracer, x.shape[0]))
    [strays] = read_elements(total(is_stray.astype(I64), [0]))
    message = "{0} boxes name an image that a batch of {1} does not have"
    tracer.require(sym.equal(strays, 0), message, strays, x.shape[0])
    for size in bins:
        tracer.require(sym.at_least(size, 1), "a box cannot have {0} bins along an axis", size)
    left, top, right, bottom = (narrow(boxes, 2, number, 1) for number in range(4))
    down, down_weights = taps(2, top, bottom, checked_size(tracer, bins[0]))
    across, across_weights = taps(3, left, right, checked_size(tracer, bins[1]))
    first_rows = images * size_scalar(tracer, sym.product(x.shape[2:]))
    down = where(equal(down, _END), _END, down + first_rows)
    pooled = pixel_table(x).apply(PoolRegions(reducer), down, down_weights, across, across_weights)
    return move_axis(pooled, -1, 1)


def _numbers(like: Tensor, bins: Dim) -> Tensor:
    return view(iota(like.tracer, bins, like.dtype), (bins, 1))


def _most(counts: Tensor) -> Dim:
    return whole_size(maximum(reduce(Fn.MAX_NUMBER, counts, range(counts.rank)), 0))


def _rounded(x: Tensor) -> Tensor:
    """Halves go away from zero."""
    whole = floor(abs(x))
    return where(abs(x) - whole < 0.5, whole, whole + 1) * sign(x)
