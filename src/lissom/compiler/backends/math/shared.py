"""The functions and the parts of functions that are the same for f32 and f64."""

from __future__ import annotations

import math
from collections.abc import Sequence

from lissom.compiler.loop.scalar import (
    F32,
    I32,
    I64,
    Fn,
    Scalar,
    bitcast,
    call,
    cast,
    equal,
    literal,
    where,
)


def turns_per_radian(places: int) -> int:
    """The first binary `places` of 1 / (2 pi), by Machin's formula."""
    one = 1 << (places + 64)

    def arc_cotangent(n: int) -> int:
        return sum((-1) ** (k // 2) * (one // (k * n**k)) for k in range(1, places, 2))

    return int((one << places) // (32 * arc_cotangent(5) - 8 * arc_cotangent(239)))


def muladd(a: Scalar, b: Scalar | float, c: Scalar | float) -> Scalar:
    return call(Fn.MULADD, a, b, c)


def polynomial(x: Scalar, coefficients: Sequence[float]) -> Scalar:
    result: Scalar = literal(coefficients[-1], x.dtype)
    for coefficient in reversed(coefficients[:-1]):
        result = muladd(result, x, coefficient)
    return result


def clamp(x: Scalar, low: float, high: float) -> Scalar:
    return call(Fn.MIN, call(Fn.MAX, x, low), high)


def has_sign_bit(x: Scalar) -> Scalar:
    return bitcast(x, I32 if x.dtype == F32 else I64) < 0


def with_sign(magnitude: Scalar, x: Scalar) -> Scalar:
    return where(has_sign_bit(x), -magnitude, magnitude)


def expm1(x: Scalar) -> Scalar:
    series = [1 / math.factorial(k) for k in range(1, 12 if x.dtype == F32 else 19)]
    return where(call(Fn.ABS, x) < 1, x * polynomial(x, series), call(Fn.EXP, x) - 1)


def split_exponent(x: Scalar) -> tuple[Scalar, Scalar]:
    """A positive, normal `x` as `m * 2^e`, with `m` as near to 1 as can be."""
    integer, fraction_bits = (I32, 23) if x.dtype == F32 else (I64, 52)
    bits = bitcast(x, integer)
    exponent = (bits - bitcast(literal(math.sqrt(0.5), x.dtype), integer)) >> fraction_bits
    return bitcast(bits - (exponent << fraction_bits), x.dtype), cast(cast(exponent, I32), x.dtype)


def log_of_normal(x: Scalar, series_terms: int) -> Scalar:
    """`log(m)` is `2 * atanh((m - 1) / (m + 1))`."""
    m, exponent = split_exponent(x)
    s = (m - 1) / (m + 1)
    series = polynomial(s * s, [2 / (2 * k + 1) for k in range(series_terms)])
    return muladd(exponent, math.log(2), s * series)


def with_log_limits(x: Scalar, logarithm: Scalar) -> Scalar:
    finite = where(x < math.inf, logarithm, x)
    return where(x > 0, finite, where(equal(x, 0), literal(-math.inf, x.dtype), math.nan))


def log(x: Scalar) -> Scalar:
    least, digits, series_terms = (2.0**-126, 24, 5) if x.dtype == F32 else (2.0**-1022, 53, 11)
    denormal = x < least
    logarithm = log_of_normal(where(denormal, x * 2.0**digits, x), series_terms)
    return with_log_limits(x, where(denormal, logarithm - digits * math.log(2), logarithm))


def log1p(x: Scalar) -> Scalar:
    rounded = x + 1
    logarithm = with_log_limits(rounded, log_of_normal(rounded, 5 if x.dtype == F32 else 11))
    # What the sum lost, times the logarithm's slope.
    correction = (x - (rounded - 1)) / rounded
    result = where(call(Fn.ABS, logarithm) < math.inf, logarithm + correction, logarithm)
    return where(equal(rounded, 1), x, result)


def with_power_limits(x: Scalar, y: Scalar, power: Scalar) -> Scalar:
    """`x` to the `y` as C defines it, given `exp(y * log(abs(x)))`."""
    whole = equal(call(Fn.FLOOR, y), y)
    odd = whole & (call(Fn.FLOOR, y * 0.5) < y * 0.5)
    power = where(equal(call(Fn.ABS, x), 1) & equal(y, y), 1.0, power)
    power = where(odd & has_sign_bit(x), -power, power)
    power = where((x < 0) & (x > -math.inf) & call(Fn.NOT, whole), math.nan, power)
    return where(equal(x, 1) | equal(y, 0), 1.0, power)
