"""Proofs of inequalities, by replacing one atom after another with its worst-case bound."""

from __future__ import annotations

import functools

from lissom.compiler.sym.expr import (
    MAX_SIZE,
    Apply,
    Atom,
    Dim,
    Operator,
    Symbol,
    atoms,
    bounds,
    divide,
    evaluate,
    split,
    symbols,
)

_MAX_STEPS = 8
_SAMPLE_SIZE = 1009


def proves_nonnegative(dim: Dim) -> bool:
    """True only if `dim >= 0` always. False means that no proof was found."""
    return _nonnegative(dim, _MAX_STEPS)


def _has_counterexample(dim: Dim) -> bool:
    """Most claims are false, and trying two points is far quicker than failing to prove them."""

    def assign(symbol: Symbol, point: dict[Symbol, int], at_end: bool) -> None:
        if symbol not in point:
            high = _SAMPLE_SIZE if symbol.high is None else symbol.high
            for other in symbols(high):
                assign(other, point, True)
            low = -_SAMPLE_SIZE if symbol.low is None else symbol.low
            top = evaluate(high, point)
            is_size = top >= MAX_SIZE
            point[symbol] = max(low, _SAMPLE_SIZE if is_size else top if at_end else low)

    for at_end in (False, True):
        point: dict[Symbol, int] = {}
        for symbol in sorted(symbols(dim), key=lambda s: (s.depth, s.name)):
            assign(symbol, point, at_end)
        if evaluate(dim, point) < 0:
            return True
    return False


@functools.lru_cache(maxsize=1 << 14)
def _nonnegative(dim: Dim, steps: int) -> bool:
    low, high = bounds(dim)
    if low >= 0:
        return True
    if high < 0 or steps == 0 or _has_counterexample(dim):
        return False
    # The deepest atoms go first, since an index's bound names sizes that may then cancel.
    for atom in atoms(dim)[:2]:
        scale, rest = split(dim, atom)
        for rising in (True, False):
            if _nonnegative(scale if rising else -scale, steps - 1):
                if _holds_at_worst(atom, scale, rest, rising, steps - 1):
                    return True
                break
    return False


def _holds_at_worst(atom: Atom, scale: Dim, rest: Dim, rising: bool, steps: int) -> bool:
    """Whether `scale * atom + rest >= 0` with `atom` at its least (`rising`) or its greatest."""

    def holds(worst: Dim | None) -> bool:
        return worst is not None and _nonnegative(scale * worst + rest, steps)

    if isinstance(atom, Symbol):
        return holds(atom.low if rising else atom.high)
    assert isinstance(atom, Apply)
    if atom.operator in (Operator.MIN, Operator.MAX):
        must_try_each = rising == (atom.operator is Operator.MIN)
        return (all if must_try_each else any)(holds(arg) for arg in atom.args)
    if atom.operator is Operator.FLOORDIV and bounds(atom.args[1])[0] >= 0:
        dividend, divisor = atom.args
        scaled_quotient = dividend - divisor + 1 if rising else dividend
        multiple, remainder = divide(scale, divisor)
        if remainder == 0:
            relaxed = multiple * scaled_quotient + rest
        else:
            # An integer `x` is at least 0 if `x * divisor > -divisor`.
            relaxed = scale * scaled_quotient + (rest + 1) * divisor - 1
        if _nonnegative(relaxed, steps):
            return True
    numeric = atom.bounds[0 if rising else 1]
    return isinstance(numeric, int) and holds(numeric)
