"""Where 64-bit arithmetic on an expression can differ from the integers' own."""

from __future__ import annotations

import math
from collections.abc import Iterator

from lissom.compiler.sym.expr import (
    MAX_SIZE,
    Apply,
    Dim,
    Interval,
    Symbol,
    apply_bounds,
    atoms,
    multiply_intervals,
    terms,
)


def parts(dim: Dim) -> Iterator[Dim]:
    """`dim`, and each argument within it: the values that must be right for `dim` to be."""
    yield dim
    for atom in atoms(dim):
        if isinstance(atom, Apply):
            for arg in atom.args:
                yield from parts(arg)


def bounds_within(dim: Dim, longest: int) -> Interval:
    """The bounds of `dim` as long as no axis is longer than `longest`."""
    if isinstance(dim, Symbol):
        return (0, longest) if dim.bounds == (0, MAX_SIZE) else dim.bounds
    if isinstance(dim, Apply):
        return apply_bounds(dim.operator, [bounds_within(arg, longest) for arg in dim.args])
    low: float = 0
    high: float = 0
    for monomial, coefficient in terms(dim).items():
        interval: Interval = (coefficient, coefficient)
        for atom in monomial:
            interval = multiply_intervals(interval, bounds_within(atom, longest))
        low, high = low + interval[0], high + interval[1]
    return low, high


def peak_within(dim: Dim, longest: int) -> float:
    """A bound on every number met in computing `dim`, if no axis is longer than `longest`."""
    return max(
        sum(
            abs(coefficient)
            * math.prod(max(1, *map(abs, bounds_within(atom, longest))) for atom in monomial)
            for monomial, coefficient in terms(part).items()
        )
        for part in parts(dim)
    )
