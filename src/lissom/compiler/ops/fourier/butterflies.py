"""Butterflies: Fourier transforms of a few numbers, as straight-line arithmetic."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from lissom.compiler.loop.scalar import Fn, Scalar, call


@dataclass(frozen=True)
class Complex:
    real: Scalar
    imaginary: Scalar

    def __add__(self, other: Complex) -> Complex:
        return Complex(self.real + other.real, self.imaginary + other.imaginary)

    def __sub__(self, other: Complex) -> Complex:
        return Complex(self.real - other.real, self.imaginary - other.imaginary)

    def scaled(self, factor: Scalar | float) -> Complex:
        return Complex(self.real * factor, self.imaginary * factor)

    def plus_scaled(self, other: Complex, factor: Scalar | float) -> Complex:
        return Complex(
            call(Fn.MULADD, other.real, factor, self.real),
            call(Fn.MULADD, other.imaginary, factor, self.imaginary),
        )

    def times(self, real: Scalar | float, imaginary: Scalar | float) -> Complex:
        return self.scaled(real).plus_scaled(self.times_i(), imaginary)

    def times_i(self) -> Complex:
        return Complex(-self.imaginary, self.real)

    def conjugate(self) -> Complex:
        return Complex(self.real, -self.imaginary)


def prime_factors(number: int) -> list[int]:
    """In rising order, each as often as it divides `number`."""
    primes, candidate = [], 2
    while candidate * candidate <= number:
        if number % candidate:
            candidate += 1
        else:
            primes.append(candidate)
            number //= candidate
    return primes + [number] * (number > 1)


def butterfly(x: Sequence[Complex]) -> list[Complex]:
    """The forward transform of two or more numbers."""
    count = len(x)
    if count == 2:
        return [x[0] + x[1], x[0] - x[1]]
    radix = 4 if count % 4 == 0 and count > 4 else prime_factors(count)[0]
    if radix == count:
        return _odd_butterfly(x)
    parts = [butterfly(x[start::radix]) for start in range(radix)]
    columns = [
        butterfly([_rotated(part[k], start * k, count) for start, part in enumerate(parts)])
        for k in range(count // radix)
    ]
    return [column[row] for row in range(radix) for column in columns]


def _odd_butterfly(x: Sequence[Complex]) -> list[Complex]:
    """Bins `k` and `-k` share their products, since cosines are even and sines are odd."""
    count = len(x)
    half = range(1, count // 2 + 1)
    sums = {j: x[j] + x[-j] for j in half}
    differences = {j: x[j] - x[-j] for j in half}
    result = [sum(sums.values(), x[0])] * count
    for k in half:
        even, odd = x[0], differences[1].scaled(math.sin(math.tau * k / count))
        for j in half:
            angle = math.tau * (j * k % count) / count
            even = even.plus_scaled(sums[j], math.cos(angle))
            odd = odd.plus_scaled(differences[j], math.sin(angle)) if j > 1 else odd
        result[k], result[-k] = even - odd.times_i(), even + odd.times_i()
    return result


def _rotated(z: Complex, steps: int, count: int) -> Complex:
    """`z * exp(-2 pi i steps / count)`. Quarter turns take no products."""
    quarters, rest = divmod(-4 * steps, count)
    if rest:
        angle = -math.tau * steps / count
        return z.times(math.cos(angle), math.sin(angle))
    for _ in range(quarters % 4):
        z = z.times_i()
    return z
