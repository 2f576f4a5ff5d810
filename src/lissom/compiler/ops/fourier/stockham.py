"""The passes of a fast Fourier transform, in Stockham's form, which needs no bit reversal."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from lissom.compiler import sym
from lissom.compiler.loop.builder import LoopBuilder
from lissom.compiler.loop.scalar import Fn, call, equal, index_value, literal
from lissom.compiler.loop.stage import Operand
from lissom.compiler.ops.fourier.butterflies import Complex, butterfly, prime_factors
from lissom.compiler.ops.fourier.signals import Signals
from lissom.compiler.sym import Dim

RUN_TIME_PRIMES = (2, 3, 5, 7)
"""The factors that a length may have if it is not fixed."""
_MAX_RADIX = 10
"""A larger butterfly does not fit in 32 vector registers."""


def radices(points: int, limit: int) -> list[int]:
    """As few factors as possible, of similar sizes. Only a prime may exceed the `limit`."""
    primes = prime_factors(points)
    for count in range(1, len(primes)):
        factors = [1] * count
        for prime in reversed(primes):
            factors = sorted([factors[0] * prime, *factors[1:]])
        if all(factor <= limit or factor in primes for factor in factors):
            return factors[::-1]
    return primes[::-1]


@dataclass(frozen=True)
class Stockham:
    builder: LoopBuilder
    signals: Signals
    roots: Operand
    points: Dim
    """How many complex numbers each signal has."""
    inverse: bool
    real: bool

    def transform(self) -> None:
        if self.real and self.inverse:
            self._make_ends_real()
            self._untangle()
        if isinstance(self.points, int):
            self._fixed_passes(self.points)
        else:
            self._run_time_passes()
        if self.real and not self.inverse:
            self._map([0], [self.points], self.signals.half, list)
            self._untangle()
            self._make_ends_real()

    def _fixed_passes(self, points: int) -> None:
        done = 1
        for radix in radices(points, _MAX_RADIX):
            self._pass(radix, done, points // (done * radix))
            self.signals.half, done = 1 - self.signals.half, done * radix

    def _run_time_passes(self) -> None:
        builder, signals = self.builder, self.signals
        half, done = builder.variable("half", 0), builder.variable("done", 1)
        rest = builder.variable("rest", self.points)
        for radix in (8, 4, *RUN_TIME_PRIMES):
            divides = equal(call(Fn.REM, rest.value, radix), 0)
            with builder.repeat_while(divides & (rest.value > 1)):
                rest.set(rest.value / radix)
                signals.half = builder.index(half.value)
                self._pass(radix, builder.index(done.value), builder.index(rest.value))
                half.set(index_value(1) - half.value)
                done.set(done.value * radix)
        signals.half = builder.index(half.value)

    def _pass(self, radix: int, done: Dim, rest: Dim) -> None:
        """From `radix * rest` interleaved transforms of `done` points, to `rest` longer ones."""
        with self.builder.loop(done) as k, self.builder.loop(rest) as j:

            def combine(x: Sequence[Complex]) -> list[Complex]:
                if done != 1:
                    step = k * rest * (2 if self.real else 1)
                    roots = [
                        (self.roots[n * step, 0], self.roots[n * step, 1]) for n in range(radix)
                    ]
                    x = [z.times(*roots[n]) if n else z for n, z in enumerate(x)]
                return butterfly(x)

            def combine_inversely(x: Sequence[Complex]) -> list[Complex]:
                return _swapped(combine(_swapped(x)))

            sources = [(k * radix + n) * rest + j for n in range(radix)]
            targets = [(n * done + k) * rest + j for n in range(radix)]
            function = combine_inversely if self.inverse else combine
            self._map(sources, targets, 1 - self.signals.half, function)

    def _untangle(self) -> None:
        """Between a real signal's spectrum, and that of its pairs of samples as complex numbers."""
        with self.builder.loop(sym.floordiv(self.points, 2) + 1) as k:

            def untangle(pair: Sequence[Complex]) -> list[Complex]:
                z, mirror = pair[0].scaled(0.5), pair[1].conjugate()
                cosine, sine = self.roots[k, 0], self.roots[k, 1]
                even = z.plus_scaled(mirror, 0.5)
                odd = z.plus_scaled(mirror, -0.5).times(sine, cosine if self.inverse else -cosine)
                return [even + odd, (even - odd).conjugate()]

            places = [k, self.points - k]
            self._map(places, places, self.signals.half, untangle)

    def _make_ends_real(self) -> None:
        data = self.signals.data
        with self.builder.lanes(self.signals.lanes) as lane:
            for point in (0, self.points):
                data[self.signals.half, 2 * point + 1, lane] = literal(0, data.buffer.dtype)

    def _map(
        self,
        sources: Sequence[Dim],
        targets: Sequence[Dim],
        half: Dim,
        function: Callable[[Sequence[Complex]], list[Complex]],
    ) -> None:
        """Stores a function of some points at the `targets` in that `half`, after all its loads."""
        data, lanes = self.signals.data, self.signals.lanes
        held = self.builder.registers("points", data.buffer.dtype, 2 * len(sources) * lanes)
        with self.builder.lanes(lanes) as lane:
            for number, point in enumerate(sources):
                for part in range(2):
                    loaded = data[self.signals.half, 2 * point + part, lane]
                    held[(2 * number + part) * lanes + lane] = loaded
            parts = [held[number * lanes + lane] for number in range(2 * len(sources))]
            results = function(list(map(Complex, parts[::2], parts[1::2])))
            for point, z in zip(targets, results, strict=True):
                data[half, 2 * point, lane], data[half, 2 * point + 1, lane] = z.real, z.imaginary


def _swapped(numbers: Sequence[Complex]) -> list[Complex]:
    """With the parts exchanged before and after it, a forward transform is an inverse one."""
    return [Complex(z.imaginary, z.real) for z in numbers]
