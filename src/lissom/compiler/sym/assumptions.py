"""Lower bounds on sizes that follow from run-time checks, and simplify later expressions.

An exporter writes a convolution's size as `(n - 3) / 2 + 1`, with a division that rounds toward
zero. Only once `n >= 3` is known does that equal the size that the convolution itself has.
"""

from __future__ import annotations

import bisect
from collections.abc import Mapping
from dataclasses import dataclass, field

from lissom.compiler.sym.algebra import substitute
from lissom.compiler.sym.expr import MAX_SIZE, Dim, Symbol, evaluate, factors, symbols

_LARGEST_MINIMUM = 1 << 20


@dataclass(frozen=True)
class Assumptions:
    _narrowed: Mapping[Symbol, Symbol] = field(default_factory=dict)
    """For each size, a symbol of the same name that has a higher lower bound."""

    def given(self, condition: Dim) -> Assumptions:
        """These assumptions, and the least sizes for which `condition` can hold."""
        result = self
        for factor in factors(condition):
            match list(symbols(factor)):
                case [size] if size.low is not None and size.high == MAX_SIZE:
                    known = result._narrowed.get(size, size).low
                    assert known is not None
                    if (least := _least(factor, size, known)) > known:
                        stand_in = Symbol(size.name, least)
                        result = Assumptions({**result._narrowed, size: stand_in})
        return result

    def simplify(self, dim: Dim) -> Dim:
        """An expression that equals `dim` wherever the assumptions hold."""
        there = {size: self._narrowed[size] for size in symbols(dim) if size in self._narrowed}
        return substitute(substitute(dim, there), {new: old for old, new in there.items()})


def _least(condition: Dim, size: Symbol, known: int) -> int:
    if evaluate(condition, {size: known}):
        return known
    guess = bisect.bisect_left(
        range(_LARGEST_MINIMUM), 1, known, key=lambda value: evaluate(condition, {size: value})
    )
    # Bisection assumes that the condition is monotonic, so its answer needs a proof.
    below = Symbol(size.name, known, guess - 1)
    return guess if guess > known and substitute(condition, {size: below}) == 0 else known
