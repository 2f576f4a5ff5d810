"""Python's integer arithmetic on size expressions, which the VM computes in 64-bit registers.

`sym` multiplies everything out, and a term of the result may overflow where the user's formula
does not. So a sum from data gets a symbol of its own before it is multiplied.
"""

from __future__ import annotations

from lissom.compiler import sym
from lissom.compiler.graph.structure import NameSize
from lissom.compiler.sym import MAX_SIZE, Apply, Dim, Symbol
from lissom.errors import CompileError
from lissom.frontend.tensors import Tracer
from lissom.frontend.tensors.sizes import is_from_data, named

MIN, MAX = -(2**63), 2**63 - 1
_BITS = 63
_SMALL = 2**12
"""Sizes times factors up to this stay far from overflow."""
_MAX_TERMS = 16


def checked(dim: Dim) -> Dim:
    if not _is_representable(dim):
        raise CompileError("an integer that is needed at run time does not fit in 64 bits")
    return dim


def _is_representable(dim: Dim) -> bool:
    return all(MIN <= c <= MAX for c in sym.terms(dim).values()) and all(
        _is_representable(arg)
        for monomial in sym.terms(dim)
        for atom in monomial
        if isinstance(atom, Apply)
        for arg in atom.args
    )


def _is_shape_expression(*dims: Dim) -> bool:
    """Whether they are small and free of data, so that expanding them cannot overflow."""
    return all(
        not is_from_data(dim)
        and len(sym.terms(dim)) <= _MAX_TERMS
        and all(abs(c) <= _SMALL for c in sym.terms(dim).values())
        for dim in dims
    )


def multiply(tracer: Tracer, a: Dim, b: Dim) -> Dim:
    if _is_shape_expression(a, b) or a in (0, 1) or b in (0, 1):
        return a * b
    return named(tracer, a) * named(tracer, b)


def floor_divide(tracer: Tracer, a: Dim, b: Dim) -> Dim:
    require_divisor(tracer, b)
    if _is_shape_expression(a, b):
        return sym.floordiv(a, b)
    return sym.floordiv(named(tracer, a), named(tracer, b))


def modulo(tracer: Tracer, a: Dim, b: Dim) -> Dim:
    require_divisor(tracer, b)
    if _is_shape_expression(a, b):
        return sym.mod(a, b)
    a, b = named(tracer, a), named(tracer, b)
    # Near the limits `b * (a // b)` overflows, unless `a` first moves toward zero by one `b`.
    is_negative, by_negative = less(a, 0), less(b, 0)
    step = named(tracer, is_negative + by_negative - 3 * is_negative * by_negative)
    a = named(tracer, a + step * b)
    rest = sym.mod(a, b)
    if isinstance(rest, int) or not (isinstance(b, int) and 0 < b <= MAX_SIZE):
        return named(tracer, rest)
    symbol = Symbol(tracer.fresh_name(), 0, b - 1)
    tracer.builder.emit_node(NameSize(symbol, rest))
    return symbol


def require_divisor(tracer: Tracer, divisor: Dim) -> None:
    tracer.require(1 - equal(divisor, 0), "division by zero")


def power(tracer: Tracer, base: Dim, exponent: Dim) -> Dim:
    """Exponentiation by squaring, unrolled over the bits of the exponent."""
    message = "an int cannot be raised to the negative power {0}: convert it with float()"
    tracer.require(1 - less(exponent, 0), message, exponent)
    is_huge = less(_BITS, exponent)
    stays_small = less(-2, base) * less(base, 2)
    tracer.require(sym.either(1 - is_huge, stays_small), "{0} ** {1} overflows", base, exponent)
    # A huge exponent has a base of -1, 0 or 1, so only its parity matters.
    left = sym.minimum(exponent, _BITS - 1 + modulo(tracer, exponent, 2))
    result: Dim = 1
    for _ in range(_BITS.bit_length()):
        result = multiply(tracer, result, _value_or_one(tracer, modulo(tracer, left, 2), base))
        left = floor_divide(tracer, left, 2)
        if left == 0:
            break
        base = _value_or_one(tracer, less(0, left), base)
        base = checked(multiply(tracer, base, base))
    return result


def _value_or_one(tracer: Tracer, condition: Dim, dim: Dim) -> Dim:
    if isinstance(condition, int):
        return dim if condition else 1
    condition = named(tracer, condition)
    return named(tracer, condition * named(tracer, dim) + named(tracer, 1 - condition))


def shift_left(tracer: Tracer, a: Dim, count: Dim) -> Dim:
    _require_count(tracer, count)
    fits = sym.either(less(count, _BITS), equal(a, 0))
    tracer.require(fits, "{0} << {1} overflows", a, count)
    return multiply(tracer, a, power(tracer, 2, sym.minimum(count, _BITS - 1)))


def shift_right(tracer: Tracer, a: Dim, count: Dim) -> Dim:
    _require_count(tracer, count)
    # In two steps, as 2**63 does not fit.
    most = floor_divide(tracer, a, power(tracer, 2, sym.minimum(count, _BITS - 1)))
    return floor_divide(tracer, most, 2 - less(count, _BITS))


def _require_count(tracer: Tracer, count: Dim) -> None:
    tracer.require(1 - less(count, 0), "cannot shift by the negative count {0}", count)


def less(a: Dim, b: Dim) -> Dim:
    """The condition `a < b`. Between symbols and constants, computing it cannot overflow."""
    if isinstance(a, int) and isinstance(b, int):
        return int(a < b)
    # The VM moves a negative constant to the other side, so clamp that side against overflow.
    if isinstance(b, int) and not _is_shape_expression(a, b):
        if not MIN < b <= MAX:
            return int(b > MAX)
        return sym.at_least(b - 1, sym.minimum(a, 0) if b < 0 else a)
    if isinstance(a, int) and not _is_shape_expression(a, b) and not 0 <= a <= MAX:
        return 1 - less(b, a + 1)
    return sym.at_least(b - 1, a)


def equal(a: Dim, b: Dim) -> Dim:
    if _is_shape_expression(a, b):
        return sym.equal(a, b)
    return 1 - sym.either(less(a, b), less(b, a))
