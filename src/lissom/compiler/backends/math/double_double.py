"""Numbers held as the sum of two f64, for about 100 bits. No fused multiply-add is assumed."""

from __future__ import annotations

from dataclasses import dataclass
from fractions import Fraction

from lissom.compiler.loop.scalar import F64, Scalar, literal


@dataclass(frozen=True)
class DoubleDouble:
    high: Scalar
    low: Scalar

    @classmethod
    def of(cls, number: Fraction) -> DoubleDouble:
        high = float(number)
        return cls(literal(high, F64), literal(float(number - Fraction(high)), F64))

    def __add__(self, other: DoubleDouble) -> DoubleDouble:
        total = two_sum(self.high, other.high)
        return DoubleDouble(total.high, total.low + (self.low + other.low))

    def __mul__(self, other: DoubleDouble) -> DoubleDouble:
        product = two_product(self.high, other.high)
        return DoubleDouble(
            product.high, product.low + (self.high * other.low + self.low * other.high)
        )


def two_sum(a: Scalar, b: Scalar) -> DoubleDouble:
    total = a + b
    part = total - a
    return DoubleDouble(total, (a - (total - part)) + (b - part))


def two_product(a: Scalar, b: Scalar) -> DoubleDouble:
    """Dekker's, for factors far from overflow."""
    product, x, y = a * b, _halves(a), _halves(b)
    error = x.high * y.high - product + x.high * y.low + x.low * y.high + x.low * y.low
    return DoubleDouble(product, error)


def _halves(x: Scalar) -> DoubleDouble:
    scaled = x * (2.0**27 + 1)
    high = scaled - (scaled - x)
    return DoubleDouble(high, x - high)
