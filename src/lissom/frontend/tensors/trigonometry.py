"""Circular and hyperbolic functions, in forms that neither cancel near 0 nor overflow early."""

from __future__ import annotations

import math
from collections.abc import Sequence

from lissom.compiler.loop.scalar import F32, Fn
from lissom.frontend.tensors.arithmetic import (
    equal,
    exp,
    has_sign_bit,
    log,
    log1p,
    maximum,
    minimum,
    sqrt,
    where,
)
from lissom.frontend.tensors.tensor import Tensor, elementwise

_LARGE = 2.0**28
"""Above this, adding 1 to a number's square does not change it."""


def tan(x: Tensor) -> Tensor:
    return elementwise(Fn.SIN, x) / elementwise(Fn.COS, x)


def sinh(x: Tensor) -> Tensor:
    rising, falling = _half_exponentials(x)
    series = _odd_series(
        x, [1 / math.factorial(2 * k + 1) for k in range(6 if x.dtype == F32 else 10)]
    )
    return where(abs(x) < 1, series, _signed(rising - falling, x))


def cosh(x: Tensor) -> Tensor:
    rising, falling = _half_exponentials(x)
    return rising + falling


def asin(x: Tensor) -> Tensor:
    return _signed(_angle(abs(x), sqrt((1 - x) * (1 + x))), x)


def acos(x: Tensor) -> Tensor:
    return 2 * _angle(sqrt(1 - x), sqrt(1 + x))


def atan(x: Tensor) -> Tensor:
    return _signed(_angle(abs(x), x.scalar(1)), x)


def atan2(y: Tensor, x: Tensor) -> Tensor:
    """The signs of zeros count, as in C."""
    height, width = abs(y), abs(x)
    angle = where(equal(height, width), math.pi / 4, _angle(height, width))
    angle = where(equal(height, 0) & equal(width, 0), 0, angle)
    angle = where(has_sign_bit(x), math.pi - angle, angle)
    return where(has_sign_bit(y), -angle, angle)


def asinh(x: Tensor) -> Tensor:
    size, square = abs(x), x * x
    return _signed(_area(size, size + square / (1 + sqrt(1 + square))), x)


def acosh(x: Tensor) -> Tensor:
    return where(x < 1, math.nan, _area(x, x - 1 + sqrt((x - 1) * (x + 1))))


def atanh(x: Tensor) -> Tensor:
    size = abs(x)
    return _signed(log1p(2 * size / (1 - size)) / 2, x)


def _signed(magnitude: Tensor, x: Tensor) -> Tensor:
    """An odd function of `x` from its value at `abs(x)`. A zero keeps its sign."""
    return where(x < 0, -magnitude, where(equal(x, 0), x, magnitude))


def _odd_series(x: Tensor, coefficients: Sequence[float]) -> Tensor:
    square, result = x * x, x.scalar(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        result = result * square + coefficient
    return x * result


def _half_exponentials(x: Tensor) -> tuple[Tensor, Tensor]:
    """Half of `exp(abs(x))`, which is finite a little longer than the whole, and of its inverse."""
    size = abs(x)
    excess = size > 80
    rising = exp(where(excess, size - 8, size)) * where(excess, x.scalar(math.exp(8) / 2), 0.5)
    return rising, 0.25 / rising


def _angle(opposite: Tensor, adjacent: Tensor) -> Tensor:
    """A right triangle's angle. Two reflections bring it below pi / 8, where a series is short."""
    slope = minimum(opposite, adjacent) / maximum(opposite, adjacent)
    is_wide = slope > math.tan(math.pi / 8)
    series = [(-1) ** k / (2 * k + 1) for k in range(9 if slope.dtype == F32 else 20)]
    rest = _odd_series(where(is_wide, (slope - 1) / (slope + 1), slope), series)
    angle = where(is_wide, rest + math.pi / 4, rest)
    return where(opposite > adjacent, math.pi / 2 - angle, angle)


def _area(x: Tensor, excess: Tensor) -> Tensor:
    """`log(1 + excess)`, where that sum tends to `2 * x` but overflows long before it."""
    return where(x > _LARGE, log(x) + math.log(2), log1p(excess))
