"""Double-double arithmetic: a sum of two f64 has about 100 bits. It needs no fused multiply-add."""

from __future__ import annotations

from dataclasses import dataclass
from fractions import Fraction

from lissom.compiler.loop.scalar import F64, Scalar, literal


@dataclass(frozen=True)
class Pair:
    high: Scalar
    low: Scalar

    @classmethod
    def of(cls, number: Fraction) -> Pair:
        high = float(number)
        return cls(literal(high, F64), literal(float(number - Fraction(high)), F64))

    def __add__(self, other: Pair) -> Pair:
        total = two_sum(self.high, other.high)
        return Pair(total.high, total.low + (self.low + other.low))

    def __mul__(self, other: Pair) -> Pair:
        product = two_product(self.high, other.high)
        return Pair(product.high, product.low + (self.high * other.low + self.low * other.high))


def two_sum(a: Scalar, b: Scalar) -> Pair:
    total = a + b
    part = total - a
    return Pair(total, (a - (total - part)) + (b - part))


def two_product(a: Scalar, b: Scalar) -> Pair:
    """Dekker's exact product, for factors that are far from overflow."""
    product, x, y = a * b, _halves(a), _halves(b)
    error = x.high * y.high - product + x.high * y.low + x.low * y.high + x.low * y.low
    return Pair(product, error)


def _halves(x: Scalar) -> Pair:
    scaled = x * (2.0**27 + 1)
    high = scaled - (scaled - x)
    return Pair(high, x - high)
