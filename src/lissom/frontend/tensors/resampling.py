"""Resizing, one axis at a time: gathers of whole slices, and their weighted sums.

Positions and weights are float64 vectors along the axis, so they cost little beside the data.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

from lissom.compiler import sym
from lissom.compiler.loop.scalar import F32, F64, I64
from lissom.compiler.sym import Dim
from lissom.frontend.tensors.arithmetic import ceil, clip, equal, floor, maximum, where
from lissom.frontend.tensors.creation import iota
from lissom.frontend.tensors.indexing import take
from lissom.frontend.tensors.reductions import total
from lissom.frontend.tensors.shaping import broadcast_to, squeeze, unsqueeze, view
from lissom.frontend.tensors.sizes import checked_size, read_elements, size_as, size_scalar
from lissom.frontend.tensors.tensor import Tensor
from lissom.frontend.tensors.tracer import Tracer

_FLOAT32_HAS_HALVES = 2**22
_MAX_UNROLLED_RADIUS = 6
_EXACT_DENOMINATOR = 256
"""A scale that is a multiple of 1/256 is taken to be exact, and not rounded to float32."""


def whole_size(x: Tensor) -> Dim:
    """The float scalar `x`, rounded down, as the size of an axis."""
    [size] = read_elements(floor(x).astype(I64))
    return checked_size(x.tracer, size)


def exactly_scaled(tracer: Tracer, length: Dim, scale: float | None) -> Dim | None:
    """`length * scale`, rounded down, if `scale` is known and taken to be exact."""
    if scale is None or not (scale < 2**14 and scale * _EXACT_DENOMINATOR % 1 == 0):
        return None
    top, bottom = float(scale).as_integer_ratio()
    return checked_size(tracer, sym.floordiv(length * top, bottom))


def as_in_float32(x: Tensor) -> Tensor:
    """Drops the error that `x` has from a float32 factor, so that 10 * 0.7 is 7 and not less."""
    return where(abs(x) < _FLOAT32_HAS_HALVES, x.astype(F32).astype(F64), x)


@dataclass(frozen=True)
class ResizedAxis:
    """How an axis changes. Its scale is the fraction `new / old`, which keeps ties exact."""

    length: Dim
    size: Dim
    new: Tensor
    old: Tensor
    is_exact: bool = True
    """False if the scale was rounded to float32."""

    @classmethod
    def to_size(cls, tracer: Tracer, length: Dim, size: Dim) -> ResizedAxis:
        return cls(length, size, size_as(tracer, size), size_as(tracer, length))

    def real(self, size: Dim) -> Tensor:
        return size_as(self.new.tracer, size)

    def steps(self) -> Tensor:
        return iota(self.new.tracer, self.size, F64)

    def undo(self, distances: Tensor) -> Tensor:
        """Distances in the result, as distances in the input."""
        quotient = distances * self.old / self.new
        return quotient if self.is_exact else as_in_float32(quotient)


def cheapest_order(resized: Mapping[int, ResizedAxis]) -> list[int]:
    """A gather along a later axis moves shorter runs, so it is done while the tensor is small."""
    shrinking = [axis for axis, s in resized.items() if sym.at_least(s.length, s.size) == 1]
    return [*sorted(shrinking), *sorted(resized.keys() - shrinking, reverse=True)]


Coordinates: TypeAlias = Callable[[ResizedAxis], Tensor]
"""Where in the input each element of the result lies."""


def half_pixel(axis: ResizedAxis) -> Tensor:
    return axis.undo(axis.steps() + 0.5) - 0.5


def half_pixel_symmetric(axis: ResizedAxis) -> Tensor:
    from_middle = axis.steps() - axis.real(axis.size - 1) / 2
    return axis.undo(from_middle) + axis.real(axis.length - 1) / 2


def half_pixel_unless_single(axis: ResizedAxis) -> Tensor:
    return where(axis.real(axis.size) > 1, half_pixel(axis), 0)


def pixel_centers(axis: ResizedAxis) -> Tensor:
    return where(equal(axis.new, axis.old), axis.steps(), axis.undo(axis.steps() + 0.5))


def asymmetric(axis: ResizedAxis) -> Tensor:
    return axis.undo(axis.steps())


def align_corners(axis: ResizedAxis) -> Tensor:
    return axis.steps() * axis.real(axis.length - 1) / maximum(axis.real(axis.size - 1), 1)


def cropped(axis: ResizedAxis, start: Tensor, end: Tensor) -> Tensor:
    """From `start` to `end`, where 0 is the first element and 1 the last."""
    steps, last, reach = axis.steps(), axis.real(axis.size - 1), axis.real(axis.length - 1)
    # In this form both ends are exact, so neither falls outside by rounding.
    spread = (start * (last - steps) + end * steps) * reach / last
    return as_in_float32(where(last > 0, spread, (start + end) * reach / 2))


class Filter(NamedTuple):
    radius: Dim
    weight: Callable[[Tensor], Tensor]
    """The weight of an element at a non-negative distance."""

    def antialiased(self, axis: ResizedAxis) -> Filter:
        """This filter, widened as much as the axis shrinks."""
        width = where(axis.new > 0, maximum(axis.old / axis.new, 1), 1)
        radius = whole_size(ceil(width * axis.real(self.radius)))
        return Filter(radius, lambda distance: self.weight(distance / width))


LINEAR = Filter(1, lambda distance: maximum(1 - distance, 0))


def cubic(a: float) -> Filter:
    """Keys's kernel, in factors, so that it is exactly 0 at whole distances."""

    def weight(d: Tensor) -> Tensor:
        near, far = (d - 1) * ((a + 2) * d * d - d - 1), a * (d - 1) * (d - 2) * (d - 2)
        return where(d < 1, near, where(d < 2, far, 0))

    return Filter(2, weight)


def pick(x: Tensor, axis: int, at: Tensor) -> Tensor:
    """The slices at the whole numbers `at`. The edges continue outward."""
    if x.shape[axis] == 1 and at.rank == 1:
        return broadcast_to(x, (*x.shape[:axis], *at.shape, *x.shape[axis + 1 :]))
    last = size_scalar(x.tracer, sym.maximum(x.shape[axis] - 1, 0))
    return take(x, clip(at.astype(I64), 0, last), axis)


def is_inside(at: Tensor, length: Dim) -> Tensor:
    return (at >= 0) & (at <= size_as(at.tracer, length - 1))


def along(values: Tensor, axis: int, rank: int) -> Tensor:
    """`values`, to broadcast against the axes from `axis` on of a tensor of this `rank`."""
    return view(values, (*[1] * axis, *values.shape, *[1] * (rank - axis - values.rank)))


def interpolate(x: Tensor, axis: int, at: Tensor, kernel: Filter, *, inside_only: bool) -> Tensor:
    """`x` at the positions `at`. With `inside_only`, taps beyond the edges give up their weight."""
    if x.shape[axis] == 1 and not inside_only:
        return pick(x, axis, at)
    radius = kernel.radius

    def weight(taps: Tensor, at: Tensor) -> Tensor:
        result = kernel.weight(abs(taps - at))
        return where(is_inside(taps, x.shape[axis]), result, 0) if inside_only else result

    if isinstance(radius, int) and radius <= _MAX_UNROLLED_RADIUS:
        columns = [floor(at) + offset for offset in range(1 - radius, 1 + radius)]
        shares = [weight(column, at) for column in columns]
        whole = functools.reduce(operator.add, shares)
        terms = [_weighted(x, axis, c, s / whole) for c, s in zip(columns, shares, strict=True)]
        return functools.reduce(operator.add, terms)
    at = unsqueeze(at, [1])
    offsets = iota(x.tracer, 2 * radius, F64) - size_as(x.tracer, radius - 1)
    taps = floor(at) + offsets
    weights = weight(taps, at)
    products = _weighted(x, axis, taps, weights / total(weights, [1]))
    return squeeze(total(products, [axis + 1]), [axis + 1])


def _weighted(x: Tensor, axis: int, taps: Tensor, weights: Tensor) -> Tensor:
    slices = pick(x, axis, taps)
    weights = along(weights.astype(x.dtype), axis, slices.rank)
    # An infinity or a NaN must not spread to where it has no weight.
    return where(equal(weights, 0), 0, slices * weights)
