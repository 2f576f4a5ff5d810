"""Elementary functions of f64."""

from __future__ import annotations

import itertools
import math
from fractions import Fraction

import numpy as np

from lissom.compiler.backends.math.double_double import Pair, two_product, two_sum
from lissom.compiler.backends.math.shared import (
    clamp,
    expm1,
    muladd,
    polynomial,
    split_exponent,
    turns_per_radian,
    with_log_limits,
    with_power_limits,
    with_sign,
)
from lissom.compiler.loop.scalar import (
    F64,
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

_U64 = np.dtype(np.uint64)
_ZERO = literal(0, F64)
_LN2 = sum((Fraction(2, k * 3**k) for k in range(1, 80, 2)), Fraction(0))
_LN2_HIGH = math.floor(_LN2 * 2**40) / 2**40
"""It has so few bits that its product with an exponent is exact."""
_LN2_LOW = float(_LN2 - Fraction(_LN2_HIGH))

# erfc(x) * exp(x^2) for 1 <= x <= 6, as a Chebyshev fit in (x - 2.5) / (x + 2.5).
_SCALED_ERFC = (
    *(0.2108063640611436, -0.37173673394897294, 0.2517131932174488, -0.12503305237891782),
    *(0.03992253907546523, -0.003993701160123029, -0.0026423659518134547, 0.0008759152875774328),
    *(0.0002283799633257643, -0.00012887483134837842, -3.4175718896856294e-05),
    *(1.8596747731144528e-05, 7.499735050763299e-06, -2.2328516517555215e-06),
    -1.587633893127344e-06,
)


def exp(x: Scalar, tail: Scalar = _ZERO) -> Scalar:
    """`exp(x + tail)`. The error is so near half a unit that a whole power comes out exact."""
    # As for f32, 2^n is applied in two halves, each exactly 0 at the lower clamp.
    x = clamp(x, -1418.0, 710.0)
    rounder = 1.5 * 2**52 + 2 * 1023
    biased = muladd(x, math.log2(math.e), rounder)
    n = biased - rounder
    r = two_sum(muladd(n, -_LN2_HIGH, x), muladd(n, -_LN2_LOW, tail))
    series = polynomial(r.high, [1 / math.factorial(k) for k in range(2, 15)])
    linear = r.high + 1
    rest = muladd(r.high * r.high, series, muladd(r.low, linear, r.high - (linear - 1)))
    both = bitcast(biased, I64)
    first, second = (bitcast(e << 52, F64) for e in (both >> 1, both - (both >> 1)))
    return (linear + rest) * first * second


def _precise_log(x: Scalar) -> Pair:
    """The logarithm of a positive, finite `x`, to about 64 bits."""
    denormal = x < 2.0**-1022
    m, exponent = split_exponent(where(denormal, x * 2.0**53, x))
    exponent = where(denormal, exponent - 53, exponent)
    top, bottom = m - 1, two_sum(m, literal(1, F64))
    quotient = top / bottom.high
    back = two_product(quotient, bottom.high)
    s = Pair(quotient, (top - back.high - back.low - quotient * bottom.low) / bottom.high)
    square = s * s
    small = square.high * polynomial(square.high, [2 / k for k in range(5, 27, 2)])
    series = Pair.of(Fraction(2)) + square * (Pair.of(Fraction(2, 3)) + Pair(small, _ZERO))
    total = Pair(exponent * _LN2_HIGH, exponent * _LN2_LOW) + s * series
    return two_sum(total.high, total.low)


def power(x: Scalar, y: Scalar) -> Scalar:
    magnitude = call(Fn.ABS, x)
    logarithm = _precise_log(magnitude)
    rough = with_log_limits(magnitude, logarithm.high) * y
    # Elsewhere the result is 0, infinity or NaN, and the product's low part is meaningless.
    tail = where(call(Fn.ABS, rough) < 750, (logarithm * Pair(y, _ZERO)).low, 0)
    return with_power_limits(x, y, exp(rough, tail))


def sigmoid(x: Scalar) -> Scalar:
    return call(Fn.DIV, 1.0, call(Fn.EXP, -x) + 1)


def tanh(x: Scalar) -> Scalar:
    growth = expm1(call(Fn.MIN, call(Fn.ABS, x), 20.0) * 2)
    return with_sign(growth / (growth + 2), x)


def erf(x: Scalar) -> Scalar:
    size, scale = call(Fn.MIN, call(Fn.ABS, x), 6.0), 2 / math.sqrt(math.pi)
    square = size * size
    series = [(-1) ** k * scale / (math.factorial(k) * (2 * k + 1)) for k in range(18)]
    complement = exp(-square) * polynomial((size - 2.5) / (size + 2.5), _SCALED_ERFC)
    return with_sign(where(size < 1, size * polynomial(square, series), -complement + 1), x)


def sine(x: Scalar, quarter_turns: int) -> Scalar:
    size = call(Fn.ABS, x)
    high, low = _turns(size)
    # The nearest quarter turn, and what is left of both words as signed numbers.
    quarters = (high + 2**61) >> 62
    left = bitcast(high - (quarters << 62) + (low >> 63), I64)
    turns = muladd(cast(bitcast(low, I64), F64), 2.0**-64, cast(left, F64))
    angle = where(size < 1, size, turns * (2 * math.pi * 2.0**-64))
    quarters = where(size < 1, 0, quarters) + quarter_turns

    square = angle * angle
    odd, even = (
        polynomial(square, [(-1) ** (k // 2) / math.factorial(k) for k in range(first, 20, 2)])
        for first in (3, 0)
    )
    result = where(equal(quarters & 1, 0), muladd(angle * square, odd, angle), even)
    result = where(equal(quarters & 2, 0), result, -result)
    return where(size < math.inf, result if quarter_turns else with_sign(result, x), math.nan)


def _turns(x: Scalar) -> tuple[Scalar, Scalar]:
    """The first 128 binary places of `x / (2 pi)`, for `x >= 1`, as two words.

    Only a window of the places of 1 / (2 pi) matters: earlier ones give whole turns.
    """
    bits = bitcast(x, _U64)
    whole, start = (bits & (2**52 - 1)) | 2**52, (bits >> 52) - 1023
    count = 19
    places = turns_per_radian(64 * count - 52)
    words: list[Scalar] = [
        literal((places >> (64 * n)) % 2**64, _U64) for n in reversed(range(count))
    ]
    for step in (8, 4, 2, 1):
        stays = equal(start & (64 * step), 0)
        words = [where(stays, a, b) for a, b in zip(words, words[step:], strict=False)]
    shift = start & 63
    first, second, third = (
        (a << shift) | ((b >> 1) >> (-shift + 63)) for a, b in itertools.pairwise(words)
    )
    middle = whole * second
    low = middle + _high_product(whole, third)
    return whole * first + _high_product(whole, second) + cast(low < middle, _U64), low


def _high_product(a: Scalar, b: Scalar) -> Scalar:
    mask = 2**32 - 1
    inner = (a >> 32) * (b & mask) + (((a & mask) * (b & mask)) >> 32)
    outer = (a & mask) * (b >> 32) + (inner & mask)
    return (a >> 32) * (b >> 32) + (inner >> 32) + (outer >> 32)
