"""The values that an expression takes as some of its symbols vary."""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Sequence, Set

from lissom.compiler.sym.algebra import substitute
from lissom.compiler.sym.expr import (
    Apply,
    Dim,
    Operator,
    Symbol,
    apply_to_numbers,
    bounds,
    product,
    symbols,
    terms,
)
from lissom.compiler.sym.proof import proves_nonnegative

_MAX_ENUMERATED = 4096


def extremes(dim: Dim, varying: Set[Symbol]) -> tuple[Dim, Dim] | None:
    """The least and greatest value of `dim` over independent, bounded, `varying` symbols.

    None unless `dim` is known to be monotonic in each of them.
    """
    at_low: dict[Symbol, Dim] = {}
    at_high: dict[Symbol, Dim] = {}
    for symbol in symbols(dim) & varying:
        direction = _direction(dim, symbol)
        if direction is None or symbol.low is None or symbol.high is None:
            return None
        ends = (symbol.low, symbol.high)
        at_low[symbol], at_high[symbol] = ends if direction > 0 else ends[::-1]
    return substitute(dim, at_low), substitute(dim, at_high)


def _direction(dim: Dim, symbol: Symbol) -> int | None:
    """1 if `dim`, which depends on `symbol`, never falls as it rises; -1 if it never rises."""
    directions: set[int | None] = set()
    for monomial, coefficient in terms(dim).items():
        moving = [atom for atom in monomial if symbol in atom.symbols]
        if not moving:
            continue
        scale = product(atom for atom in monomial if atom not in moving) * coefficient
        sign = 1 if proves_nonnegative(scale) else -1 if proves_nonnegative(-scale) else None
        inner = _atom_direction(moving[0], symbol) if len(moving) == 1 else None
        directions.add(None if sign is None or inner is None else sign * inner)
    return directions.pop() if len(directions) == 1 else None


def _atom_direction(atom: Dim, symbol: Symbol) -> int | None:
    if not isinstance(atom, Apply):
        return 1
    if atom.operator is Operator.BROADCAST:
        return None
    if atom.operator is Operator.FLOORDIV:
        divisor = atom.args[1]
        if symbol in symbols(divisor) or not proves_nonnegative(divisor):
            return None
    directions = {_direction(arg, symbol) for arg in atom.args if symbol in symbols(arg)}
    return directions.pop() if len(directions) == 1 else None


def possible_values(dim: Dim) -> list[int] | None:
    """Every value of `dim`, in falling order, if its symbols have few enough to try them all."""
    involved = set(symbols(dim))
    pending = list(involved)
    while pending:
        symbol = pending.pop()
        if symbol.low is None or symbol.high is None:
            return None
        fresh = symbols(symbol.high) - involved
        involved |= fresh
        pending.extend(fresh)
    if math.prod(s.bounds[1] - s.bounds[0] + 1 for s in involved) > _MAX_ENUMERATED:
        return None
    ordered = list(involved)
    points = list(itertools.product(*map(_numbers, ordered)))
    columns: dict[Dim, Sequence[int]] = {s: [x[n] for x in points] for n, s in enumerate(ordered)}

    def at_points(dim: Dim) -> Sequence[int]:
        """Subexpressions repeat, so each is evaluated once, at all the points."""
        if dim in columns:
            return columns[dim]
        if isinstance(dim, Apply):
            args = zip(*map(at_points, dim.args), strict=True)
            column = [apply_to_numbers(dim.operator, numbers) for numbers in args]
        else:
            column = [0] * len(points)
            for monomial, coefficient in terms(dim).items():
                products = map(
                    math.prod,
                    zip([coefficient] * len(points), *map(at_points, monomial), strict=True),
                )
                column = list(map(operator.add, column, products))
        columns[dim] = column
        return column

    slacks = [at_points(s.high - s) for s in ordered if s.high is not None]
    rows = zip(at_points(dim), *slacks, strict=True)
    return sorted({value for value, *rest in rows if min(rest, default=0) >= 0}, reverse=True)


def _numbers(symbol: Symbol) -> range:
    low, high = bounds(symbol)
    return range(int(low), int(high) + 1)


def common_divisor(dim: Dim) -> int:
    """A number of which every value of `dim` is a multiple."""
    if isinstance(dim, Apply) and dim.operator in (Operator.MIN, Operator.MAX):
        return math.gcd(*map(common_divisor, dim.args))
    return math.gcd(*terms(dim).values())
