"""Bounds that show whether 64-bit arithmetic on an expression can overflow."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator

from lissom.compiler.sym.expr import (
    MAX_SIZE,
    Apply,
    Atom,
    Dim,
    Interval,
    Symbol,
    apply_bounds,
    atoms,
    bounds,
    polynomial_bounds,
    terms,
)


def parts(dim: Dim) -> Iterator[Dim]:
    """`dim` and its subexpressions, none of which may overflow if `dim` is to be right."""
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
    return polynomial_bounds(dim, lambda atom: bounds_within(atom, longest))


def peak(dim: Dim, atom_bounds: Callable[[Atom], Interval] = bounds) -> float:
    """A bound on the magnitude of every partial sum and product of `dim`'s terms."""
    return sum(
        abs(coefficient) * math.prod(max(1, *map(abs, atom_bounds(atom))) for atom in monomial)
        for monomial, coefficient in terms(dim).items()
    )


def peak_within(dim: Dim, longest: int) -> float:
    """A bound on every number met in computing `dim`, if no axis is longer than `longest`."""
    return max(peak(part, lambda atom: bounds_within(atom, longest)) for part in parts(dim))
