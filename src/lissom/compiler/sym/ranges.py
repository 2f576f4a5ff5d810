"""The values that an expression takes as some of its symbols vary."""

from __future__ import annotations

import itertools
import math
from collections.abc import Set

from lissom.compiler.sym.algebra import substitute
from lissom.compiler.sym.expr import (
    Apply,
    Dim,
    Operator,
    Symbol,
    bounds,
    evaluate,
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
    values = set()
    for point in itertools.product(*(_numbers(symbol) for symbol in ordered)):
        binding = dict(zip(ordered, point, strict=True))
        if all(s.high is not None and binding[s] <= evaluate(s.high, binding) for s in ordered):
            values.add(evaluate(dim, binding))
    return sorted(values, reverse=True)


def _numbers(symbol: Symbol) -> range:
    low, high = bounds(symbol)
    return range(int(low), int(high) + 1)


def common_divisor(dim: Dim) -> int:
    """A number of which every value of `dim` is a multiple."""
    if isinstance(dim, Apply) and dim.operator in (Operator.MIN, Operator.MAX):
        return math.gcd(*map(common_divisor, dim.args))
    return math.gcd(*terms(dim).values())
