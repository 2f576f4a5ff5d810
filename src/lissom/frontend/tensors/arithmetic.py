"""Elementwise functions that have no Python operator."""

from __future__ import annotations

import math

from lissom.compiler.graph.builder import scalar_of
from lissom.compiler.loop.narrow import NARROW, bit_width, is_float
from lissom.compiler.loop.scalar import F64, I64, Fn
from lissom.compiler.passes.shape_arithmetic import floor_remainder, sizes_of
from lissom.frontend.tensors.broadcasting import align, broadcast_shapes
from lissom.frontend.tensors.shaping import expand
from lissom.frontend.tensors.tensor import Operand, Tensor, elementwise

_MAX_MULTIPLIED_POWER = 4
"""For higher powers, the rounding errors of a float's products exceed those of POW."""


def where(condition: Tensor, then: Operand, otherwise: Operand) -> Tensor:
    return elementwise(Fn.SELECT, condition, then, otherwise)


def equal(a: Tensor, b: Operand) -> Tensor:
    return elementwise(Fn.EQUAL, a, b)


def minimum(a: Tensor, b: Operand) -> Tensor:
    return elementwise(Fn.MIN, a, b)


def maximum(a: Tensor, b: Operand) -> Tensor:
    return elementwise(Fn.MAX, a, b)


def clip(x: Tensor, low: Operand, high: Operand) -> Tensor:
    return minimum(maximum(x, low), high)


def floor(x: Tensor) -> Tensor:
    return elementwise(Fn.FLOOR, x)


def ceil(x: Tensor) -> Tensor:
    return elementwise(Fn.CEIL, x)


def sqrt(x: Tensor) -> Tensor:
    return elementwise(Fn.SQRT, x)


def hypot(a: Tensor, b: Tensor) -> Tensor:
    """The squares are float64, in which those of a float32 cannot overflow."""
    x, y = a.astype(F64), b.astype(F64)
    is_infinite = equal(abs(a), math.inf) | equal(abs(b), math.inf)  # even beside a NaN
    return where(is_infinite, math.inf, sqrt(x * x + y * y).astype(a.dtype))


def exp(x: Tensor) -> Tensor:
    return elementwise(Fn.EXP, x)


def log(x: Tensor) -> Tensor:
    return elementwise(Fn.LOG, x)


def logarithm(x: Tensor, base: float) -> Tensor:
    """It is computed in float64, so that a float32 power of `base` gives a whole number."""
    return (log(x.astype(F64)) / math.log(base)).astype(x.dtype)


def expm1(x: Tensor) -> Tensor:
    return elementwise(Fn.EXPM1, x)


def log1p(x: Tensor) -> Tensor:
    return elementwise(Fn.LOG1P, x)


def shift_left(x: Tensor, count: Tensor) -> Tensor:
    """A negative count, or one of at least the dtype's width, shifts all bits out."""
    return where((count >= 0) & (count < bit_width(x.dtype)), x << count, 0)


def shift_right(x: Tensor, count: Tensor) -> Tensor:
    """As `shift_left`, but the sign bit fills in."""
    last = bit_width(x.dtype) - 1
    return where((count >= 0) & (count <= last), x >> count, x >> last >> 1)


def is_nan(x: Tensor) -> Tensor:
    return ~equal(x, x)


def has_sign_bit(x: Tensor) -> Tensor:
    """Whether a float is negative or -0."""
    return (x < 0) | (1 / x < 0)


def sign(x: Tensor) -> Tensor:
    """Zeros and NaN stay as they are."""
    return where(x > 0, 1, x if x.dtype.kind == "u" else where(x < 0, -1, x))


def power(base: Tensor, exponent: Tensor) -> Tensor:
    """The result has the dtype of `base`."""
    if base.dtype in NARROW or exponent.dtype in NARROW:
        return power(base.widened(), exponent.widened()).astype(base.dtype)
    number = scalar_of(exponent.value)
    if number is not None and (result := _constant_power(base, number)) is not None:
        return expand(result, exponent.shape)
    if exponent.dtype.kind == "f":
        common = base.dtype if exponent.dtype.itemsize <= base.dtype.itemsize else F64
        common = common if base.dtype.kind == "f" else F64
        return elementwise(Fn.POW, base.astype(common), exponent.astype(common)).astype(base.dtype)
    if base.dtype.kind != "f":
        return _integer_power(base, exponent)
    # A large integer would lose its parity as a float, and a negative base its sign.
    odd = elementwise(Fn.REM, exponent, 2)
    even, odd = (exponent - odd).astype(base.dtype), odd.astype(base.dtype)
    return elementwise(Fn.POW, base, even) * elementwise(Fn.POW, base, odd)


def _integer_power(base: Tensor, exponent: Tensor) -> Tensor:
    """It wraps around. A negative power is truncated, and that of 0 is a division by zero."""
    factor = base
    if exponent.dtype.kind == "i":
        factor = where(exponent < 0, 1 / where(exponent < 0, base, 1), base)
    common = base.dtype if exponent.dtype.itemsize <= base.dtype.itemsize else I64
    return elementwise(Fn.POW, factor.astype(common), exponent.astype(common)).astype(base.dtype)


def _constant_power(x: Tensor, exponent: float) -> Tensor | None:
    is_real = x.dtype.kind == "f"
    if is_real and exponent == -1:
        return 1 / x
    if is_real and exponent == 0.5:
        # The root of -0 is -0 and that of -inf is NaN, but their powers are 0 and inf.
        return where(equal(x, -math.inf), math.inf, abs(sqrt(x)))
    if exponent < 0 or exponent % 1 != 0 or (is_real and exponent > _MAX_MULTIPLIED_POWER):
        return None
    if exponent == 0:
        return expand(x.scalar(1), x.shape)
    result = x
    for bit in f"{int(exponent):b}"[1:]:
        result = result * result * x if bit == "1" else result * result
    return result


def fmod(a: Tensor, b: Tensor) -> Tensor:
    """The remainder with the sign of `a`."""
    return elementwise(Fn.FMOD if is_float(a.dtype) else Fn.REM, a, b)


def floor_divide(a: Tensor, b: Tensor) -> Tensor:
    """Python's `//`."""
    rest = fmod(a, b)
    overshoots = (~equal(rest, 0) & ((rest < 0) ^ (b < 0))).astype(a.dtype)
    if not is_float(a.dtype):
        return a / b - overshoots
    # The rounded quotient may be whole although the true one is just below it.
    return where(equal(b, 0), a / b, elementwise(Fn.ROUND, (a - rest) / b) - overshoots)


def remainder(a: Tensor, b: Tensor) -> Tensor:
    """The remainder with the sign of `b`."""
    if a.dtype.kind == "i" and sizes_of(a.value) and sizes_of(b.value):
        shape = broadcast_shapes([a.shape, b.shape])
        operands = [align(a.tracer, x.value, shape) for x in (a, b)]
        if (symbolic := floor_remainder(a.tracer.builder, *operands)) is not None:
            return Tensor(a.tracer, symbolic)
    rest = fmod(a, b)
    if a.dtype.kind == "u":
        return rest
    is_zero, signs_differ = equal(rest, 0), (rest < 0) ^ (b < 0)
    if a.dtype.kind == "i":
        return where(signs_differ & ~is_zero, rest + b, rest)
    return where(is_zero, sign(b) * 0, where(signs_differ, rest + b, rest))
