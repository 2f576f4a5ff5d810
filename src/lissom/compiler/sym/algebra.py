"""The operations beyond `+`, `-` and `*`, each of which simplifies as it builds.

A quotient by zero has no specified value, and computing it never traps. Where a zero divisor is a
user's mistake, whoever builds the quotient also requires that the divisor is not zero.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping

from lissom.compiler.sym.expr import (
    MEMO_SIZE,
    Apply,
    Dim,
    Monomial,
    Operator,
    Symbol,
    atoms,
    bounds,
    divide,
    from_terms,
    ordered_terms,
    product,
    split,
    terms,
)
from lissom.compiler.sym.proof import proves_nonnegative


@functools.lru_cache(maxsize=MEMO_SIZE)
def floordiv(dividend: Dim, divisor: Dim) -> Dim:
    if divisor == 0:
        return 0
    if isinstance(divisor, int):
        if isinstance(dividend, int):
            return dividend // divisor
        if divisor < 0:
            return floordiv(-dividend, -divisor)
    quotient, remainder = divide(dividend, divisor)
    if remainder == 0:
        return quotient
    if not proves_nonnegative(divisor):
        return Apply(Operator.FLOORDIV, (dividend, divisor))
    if _within(remainder, divisor):
        return quotient
    if len(terms(divisor)) > 1:
        # Long division by a sum leaves a remainder that is no simpler than the dividend.
        quotient, remainder = 0, dividend
    if isinstance(divisor, int):
        carried = terms(remainder).get((), 0) // divisor
        quotient, remainder = quotient + carried, remainder - carried * divisor
    return quotient + _divide_remainder(remainder, divisor)


def _divide_remainder(dividend: Dim, divisor: Dim) -> Dim:
    if _within(dividend, divisor):
        return 0
    for common in _common_factors(dividend, divisor):
        whole, rest = divide(dividend, common)
        if isinstance(common, int):
            carried = terms(rest).get((), 0) // common
            whole, rest = whole + carried, rest - carried * common
        if _within(rest, common):
            return floordiv(whole, divide(divisor, common)[0])
    for atom in atoms(dividend):
        if isinstance(atom, Apply) and atom.operator is Operator.FLOORDIV:
            inner_dividend, inner_divisor = atom.args
            scale, rest = split(dividend, atom)
            if scale == 1 and proves_nonnegative(inner_divisor):
                return floordiv(inner_dividend + rest * inner_divisor, inner_divisor * divisor)
    result = Apply(Operator.FLOORDIV, (dividend, divisor))
    high = result.bounds[1]
    always_highest = isinstance(high, int) and proves_nonnegative(dividend - high * divisor)
    return int(high) if always_highest else result


def _within(dim: Dim, limit: Dim) -> bool:
    return proves_nonnegative(dim) and proves_nonnegative(limit - 1 - dim)


def _common_factors(dividend: Dim, divisor: Dim) -> Iterator[Dim]:
    """The factors that a monomial divisor shares with each of the dividend's terms."""
    if len(terms(divisor)) != 1:
        return
    [(divisor_atoms, scale)] = terms(divisor).items()
    seen: set[Dim] = {1, divisor}
    for monomial, coefficient in ordered_terms(dividend):
        shared = [atom for atom in dict.fromkeys(divisor_atoms) if atom in monomial]
        common = product(shared) * math.gcd(scale, coefficient)
        if common not in seen and proves_nonnegative(common):
            seen.add(common)
            yield common


def mod(dividend: Dim, divisor: Dim) -> Dim:
    """The remainder with the divisor's sign."""
    return dividend - divisor * floordiv(dividend, divisor)


def ceildiv(dividend: Dim, divisor: Dim) -> Dim:
    """The quotient by a positive divisor, rounded up."""
    return floordiv(dividend + divisor - 1, divisor)


def round_up(dim: Dim, multiple: int) -> Dim:
    return ceildiv(dim, multiple) * multiple


def truncdiv(dividend: Dim, divisor: Dim) -> Dim:
    """The quotient rounded toward zero."""
    dividend_sign, divisor_sign = (2 * at_least(dim, 0) - 1 for dim in (dividend, divisor))
    magnitude = floordiv(maximum(dividend, -dividend), maximum(divisor, -divisor))
    return magnitude * dividend_sign * divisor_sign


def minimum(*dims: Dim) -> Dim:
    return _extreme(Operator.MIN, dims)


def maximum(*dims: Dim) -> Dim:
    return _extreme(Operator.MAX, dims)


@functools.lru_cache(maxsize=MEMO_SIZE)
def _extreme(operator: Operator, dims: tuple[Dim, ...]) -> Dim:
    def beats(a: Dim, b: Dim) -> bool:
        return proves_nonnegative(b - a if operator is Operator.MIN else a - b)

    kept: list[Dim] = []
    for dim in _flattened(operator, dims):
        if not any(beats(other, dim) for other in kept):
            kept = [other for other in kept if not beats(dim, other)] + [dim]
    return kept[0] if len(kept) == 1 else Apply(operator, tuple(kept))


def _flattened(operator: Operator, dims: Iterable[Dim]) -> list[Dim]:
    """The distinct arguments of an associative and commutative operator, in canonical order."""
    args: list[Dim] = []
    for dim in dims:
        args.extend(dim.args if isinstance(dim, Apply) and dim.operator is operator else [dim])
    return sorted(dict.fromkeys(args), key=str)


def at_least(a: Dim, b: Dim) -> Dim:
    """The condition `a >= b`. Conditions are 0 or 1: `*` is "and", and `1 - c` is "not"."""
    return _is_nonnegative(a - b)


@functools.lru_cache(maxsize=MEMO_SIZE)
def _is_nonnegative(difference: Dim) -> Dim:
    if proves_nonnegative(difference):
        return 1
    if proves_nonnegative(-difference - 1):
        return 0
    return Apply(Operator.NONNEGATIVE, (difference,))


def equal(a: Dim, b: Dim) -> Dim:
    return at_least(a, b) * at_least(b, a)


def either(*conditions: Dim) -> Dim:
    return maximum(0, *conditions)


def select(condition: Dim, then: Dim, otherwise: Dim) -> Dim:
    return otherwise + condition * (then - otherwise)


def broadcast(*sizes: Dim) -> Dim:
    """The size to which `sizes` broadcast, given that they do."""
    candidates = [size for size in _flattened(Operator.BROADCAST, sizes) if size != 1]
    for size in candidates:
        if isinstance(size, int) or bounds(size)[0] > 1:
            return size
    # `min(n, 512)` is 1 only when `n` is, so the two can only broadcast by being equal.
    distinct = set(candidates)
    candidates = [size for size in candidates if _uncapped(size) not in distinct]
    if len(candidates) <= 1:
        return candidates[0] if candidates else 1
    return Apply(Operator.BROADCAST, tuple(candidates))


def _uncapped(size: Dim) -> Dim | None:
    if isinstance(size, Apply) and size.operator is Operator.MIN:
        small = [arg for arg in size.args if bounds(arg)[0] <= 1]
        if len(small) == 1:
            return small[0]
    return None


def expand_broadcast(atom: Apply) -> Dim:
    """A broadcast size in terms of simpler operators: the largest size, unless one is 0."""
    if len(atom.args) > 3:  # Comparing each pair of sizes would take quadratic time.
        return Apply(Operator.MAX, atom.args) * Apply(Operator.MIN, (1, *atom.args))
    return maximum(*atom.args) * minimum(1, *atom.args)


_BUILDERS: dict[Operator, Callable[..., Dim]] = {
    Operator.FLOORDIV: floordiv,
    Operator.MIN: minimum,
    Operator.MAX: maximum,
    Operator.NONNEGATIVE: _is_nonnegative,
    Operator.BROADCAST: broadcast,
}


def apply(operator: Operator, *args: Dim) -> Dim:
    return _BUILDERS[operator](*args)


def substitute(dim: Dim, values: Mapping[Symbol, Dim]) -> Dim:
    """`dim` with symbols replaced, all at once, and simplified again."""
    if isinstance(dim, int) or values.keys().isdisjoint(dim.symbols):
        return dim
    if isinstance(dim, Symbol):
        return values[dim]
    return _substitute(dim, frozenset([(s, values[s]) for s in dim.symbols if s in values]))


@functools.lru_cache(maxsize=MEMO_SIZE)
def _substitute(dim: Dim, replacements: frozenset[tuple[Symbol, Dim]]) -> Dim:
    values = dict(replacements)
    if isinstance(dim, Apply):
        return apply(dim.operator, *(substitute(arg, values) for arg in dim.args))
    result: dict[Monomial, int] = {}
    for monomial, coefficient in terms(dim).items():
        changed = any(not values.keys().isdisjoint(atom.symbols) for atom in monomial)
        new = terms(product(substitute(a, values) for a in monomial)) if changed else {monomial: 1}
        for part, scale in new.items():
            result[part] = result.get(part, 0) + scale * coefficient
    return from_terms(result)
