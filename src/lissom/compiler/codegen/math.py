"""Elementary functions of f32, from operations that every target has as vector instructions.

None has a branch or a table, and all are within a few units in the last place. The minimax
coefficients were fitted for relative error, on the intervals named beside them.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from lissom.compiler.loop.scalar import (
    F32,
    F64,
    I32,
    I64,
    Fn,
    Scalar,
    bitcast,
    call,
    cast,
    literal,
    where,
)

# exp(r) for |r| <= ln(2) / 2.
_EXP = (1.0, 1.0, 0.499999934, 0.166665206, 0.0416683881, 0.0083687153, 0.00138145888)
# x * P(x^2) / Q(x^2) for |x| <= 9 and 3.92. Both pass 1 before their clamp, so they saturate.
_TANH = (
    (0.999999979, 0.133810249, 0.00349558731, 2.06090701e-05, 1.33546464e-08),
    (1.0, 0.467143405, 0.025876979, 0.000328563354, 7.77655174e-07),
    10.0,
)
_ERF = (
    (1.12837915, 0.190407311, 0.0527488395, 0.00376565463, 0.000284883823, 2.05008394e-06),
    (1.0, 0.502076826, 0.114109465, 0.0149692916, 0.00116254513, 3.80917381e-05),
    4.3,
)
_LN2_HIGH = 355 / 512
"""So short that its product with an exponent is exact."""
_TURNS_PER_RADIAN = 0x28BE60DB9391054A7F09D5F47D4D377036D8A5664F10E4107
"""The first 196 binary places of 1 / (2 pi)."""


def _muladd(a: Scalar, b: Scalar | float, c: Scalar | float) -> Scalar:
    return call(Fn.MULADD, a, b, c)


def _polynomial(x: Scalar, coefficients: Sequence[float]) -> Scalar:
    result: Scalar = literal(coefficients[-1], x.dtype)
    for coefficient in reversed(coefficients[:-1]):
        result = _muladd(result, x, coefficient)
    return result


def _clamp(x: Scalar, low: float, high: float) -> Scalar:
    return call(Fn.MIN, call(Fn.MAX, x, low), high)


def _equal(a: Scalar, b: Scalar | float) -> Scalar:
    return call(Fn.EQUAL, a, b)


def _exp(x: Scalar) -> Scalar:
    # 2^n is applied in two halves, which reach both infinity and the denormals. At the lower clamp
    # each half is exactly 0, so a masked score never takes a processor's slow underflow path.
    x = _clamp(x, -176.0, 89.0)
    rounder = 1.5 * 2**23 + 2 * 127
    biased = _muladd(x, math.log2(math.e), rounder)
    n = biased - rounder
    r = _muladd(n, _LN2_HIGH - math.log(2), _muladd(n, -_LN2_HIGH, x))
    both = bitcast(biased, I32)
    half = call(Fn.SHIFT_RIGHT, both, 1)
    first, second = (bitcast(call(Fn.SHIFT_LEFT, e, 23), F32) for e in (half, both - half))
    return _polynomial(r, _EXP) * first * second


def _log_of_normal(x: Scalar, series_terms: int) -> Scalar:
    """`x` is `m * 2^e` with `m` near 1, and `log(m)` is `2 * atanh((m - 1) / (m + 1))`."""
    integer, fraction_bits = (I32, 23) if x.dtype == F32 else (I64, 52)
    bits = bitcast(x, integer)
    lowest = bitcast(literal(math.sqrt(0.5), x.dtype), integer)
    exponent = call(Fn.SHIFT_RIGHT, bits - lowest, fraction_bits)
    m = bitcast(bits - call(Fn.SHIFT_LEFT, exponent, fraction_bits), x.dtype)
    s = (m - 1) / (m + 1)
    series = _polynomial(s * s, [2 / (2 * k + 1) for k in range(series_terms)])
    return _muladd(cast(cast(exponent, I32), x.dtype), math.log(2), s * series)


def _with_log_limits(x: Scalar, logarithm: Scalar) -> Scalar:
    finite = where(x < math.inf, logarithm, x)
    return where(x > 0, finite, where(_equal(x, 0), literal(-math.inf, x.dtype), math.nan))


def _log(x: Scalar) -> Scalar:
    denormal = x < 2.0**-126
    logarithm = _log_of_normal(where(denormal, x * 2.0**24, x), 5)
    return _with_log_limits(x, where(denormal, logarithm - 24 * math.log(2), logarithm))


def _pow(x: Scalar, y: Scalar) -> Scalar:
    # In f64, because the exponential multiplies the logarithm's error by up to 100.
    magnitude = cast(call(Fn.ABS, x), F64)
    logarithm = _with_log_limits(magnitude, _log_of_normal(magnitude, 8))
    exponent = _clamp(logarithm * cast(y, F64), -110.0, 110.0)
    rounder = 1.5 * 2**52 + 1023
    biased = _muladd(exponent, math.log2(math.e), rounder)
    r = _muladd(biased - rounder, -math.log(2), exponent)
    scale = bitcast(call(Fn.SHIFT_LEFT, bitcast(biased, I64), 52), F64)
    power = cast(_polynomial(r, [1 / math.factorial(k) for k in range(11)]) * scale, F32)

    whole = _equal(call(Fn.FLOOR, y), y)
    odd = whole & (call(Fn.FLOOR, y * 0.5) < y * 0.5)
    power = where(_equal(magnitude, 1) & _equal(y, y), 1.0, power)
    power = where(odd & (bitcast(x, I32) < 0), -power, power)
    power = where((x < 0) & (x > -math.inf) & call(Fn.NOT, whole), math.nan, power)
    return where(_equal(x, 1) | _equal(y, 0), 1.0, power)


def _saturating(x: Scalar, top: Sequence[float], bottom: Sequence[float], reach: float) -> Scalar:
    x = _clamp(x, -reach, reach)
    square = x * x
    return _clamp(x * _polynomial(square, top) / _polynomial(square, bottom), -1.0, 1.0)


def _sine(x: Scalar, quarter_turns: int) -> Scalar:
    # An f32 times 28 bits is exact in f64, so whole turns drop out exactly, however large x is.
    wide = cast(x, F64)
    turns: Scalar = literal(0, F64)
    for piece in reversed(range(7)):
        digits = (_TURNS_PER_RADIAN >> (28 * (6 - piece))) % 2**28
        part = wide * math.ldexp(digits, -28 * (piece + 1))
        turns = turns + (part - call(Fn.ROUND, part))
    half_turns = call(Fn.ROUND, _muladd(turns, 2.0, quarter_turns / 2))
    angle = (turns - _muladd(half_turns, 0.5, -quarter_turns / 4)) * (2 * math.pi)
    series = [(-1) ** k / math.factorial(2 * k + 1) for k in range(8)]
    sine = angle * _polynomial(angle * angle, series)
    pairs = half_turns * 0.5
    return cast(where(call(Fn.FLOOR, pairs) < pairs, -sine, sine), F32)


EXPANSIONS: dict[Fn, Callable[..., Scalar]] = {
    Fn.EXP: _exp,
    Fn.LOG: _log,
    Fn.POW: _pow,
    Fn.TANH: lambda x: _saturating(x, *_TANH),
    Fn.ERF: lambda x: _saturating(x, *_ERF),
    Fn.SIGMOID: lambda x: call(Fn.DIV, 1.0, _exp(-x) + 1),
    Fn.SIN: lambda x: _sine(x, 0),
    Fn.COS: lambda x: _sine(x, 1),
}
