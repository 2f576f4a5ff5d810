"""Interval arithmetic at run time: expressions that bound a formula, given bounds on its inputs.

A float's bounds are computed in its own dtype. Rounding is monotonic, so they hold for the rounded
values too. Narrower inputs never give a wider result.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from lissom.compiler.loop.narrow import wide_dtype
from lissom.compiler.loop.scalar import (
    BOOL,
    I64,
    Call,
    DType,
    Fn,
    Scalar,
    call,
    cast,
    equal,
    literal,
    walk,
    where,
)

_TRUE, _FALSE = literal(True, BOOL), literal(False, BOOL)
_INTEGER_LIMIT = 2**31
"""Greater integers count as unknown, so that no product of two bounds overflows."""


class Interval(NamedTuple):
    """An integer's bounds are int64, and a 16-bit float's are float32.

    A bool's say whether it must be true, and whether it may.
    """

    low: Scalar
    high: Scalar
    is_known: Scalar = _TRUE
    """If not, the bounds mean nothing: the value may be NaN, or may have wrapped around."""


def between(low: Scalar, high: Scalar) -> Interval:
    """The values from `low` to `high`. If either is NaN, nothing is known."""
    dtype = low.dtype
    return _checked(_widened(low), _widened(high), _TRUE, dtype)


def unknown(dtype: DType) -> Interval:
    if dtype == BOOL:
        return Interval(_FALSE, _TRUE)
    zero = _widened(literal(0, dtype))
    return Interval(zero, zero, _FALSE)


def bound(formula: Scalar, inputs: Mapping[Scalar, Interval]) -> Interval:
    """The range of a formula made of calls and `inputs`."""
    found = dict(inputs)
    for node in walk(formula):
        if isinstance(node, Call):
            found[node] = _apply(node, *(found[arg] for arg in node.args))
    return found[formula]


def _widened(x: Scalar) -> Scalar:
    return cast(x, I64 if x.dtype.kind in "iu" else wide_dtype(x.dtype))


def _not(x: Scalar) -> Scalar:
    return call(Fn.NOT, x)


def _checked(low: Scalar, high: Scalar, is_known: Scalar, dtype: DType) -> Interval:
    if dtype == BOOL:
        return Interval(low & is_known, high | _not(is_known))
    if wide_dtype(dtype).kind == "f":
        # A range from -inf to inf may also hold NaN, from inf - inf or 0 * inf.
        total = low + high
        return Interval(low, high, is_known & equal(total, total))
    limits = np.iinfo(dtype)
    least, most = max(limits.min, -_INTEGER_LIMIT), min(limits.max, _INTEGER_LIMIT)
    fits = (literal(least, I64) <= low) & (low <= high) & (high <= most)
    return Interval(low, high, is_known & fits)


def _apply(node: Call, *args: Interval) -> Interval:
    if node.fn is Fn.SELECT:
        return _either(node.dtype, *args)
    if (ends := _ends(node, *args)) is None:
        return unknown(node.dtype)
    is_known = functools.reduce(Scalar.__and__, (x.is_known for x in args))
    if node.fn is Fn.DIV:
        is_known &= (args[1].low > 0) | (args[1].high < 0)
    return _checked(*ends, is_known, node.dtype)


def _either(dtype: DType, condition: Interval, then: Interval, otherwise: Interval) -> Interval:
    least, most = (Fn.AND, Fn.OR) if dtype == BOOL else (Fn.MIN, Fn.MAX)
    low, high, is_known = (
        where(condition.low, a, where(condition.high, call(fn, a, b), b))
        for fn, a, b in zip((least, most, Fn.AND), then, otherwise, strict=True)
    )
    return _checked(low, high, is_known, dtype)


def _ends(node: Call, *args: Interval) -> tuple[Scalar, Scalar] | None:
    """The bounds of a call whose arguments are known, or None for a function without a rule."""
    a, b, kind = args[0], args[-1], node.args[0].dtype.kind
    match node.fn:
        case Fn.CAST:
            return _cast_ends(a, node.dtype)
        case Fn.ADD | Fn.MIN | Fn.MAX:
            return call(node.fn, a.low, b.low), call(node.fn, a.high, b.high)
        case Fn.AND | Fn.OR if kind == "b":
            return call(node.fn, a.low, b.low), call(node.fn, a.high, b.high)
        case Fn.NOT if kind == "b":
            return _not(a.high), _not(a.low)
        case Fn.EQUAL | Fn.XOR if kind == "b":
            must, may = _equality(*(Interval(cast(x.low, I64), cast(x.high, I64)) for x in args))
            return (must, may) if node.fn is Fn.EQUAL else (_not(may), _not(must))
        case Fn.EQUAL:
            return _equality(a, b)
        case Fn.LESS | Fn.LESS_EQUAL:
            return call(node.fn, a.high, b.low), call(node.fn, a.low, b.high)
        case Fn.SUB:
            return a.low - b.high, a.high - b.low
        case Fn.NEG:
            return -a.high, -a.low
        case Fn.ABS:
            return call(Fn.MAX, call(Fn.MAX, a.low, -a.high), 0), call(Fn.MAX, -a.low, a.high)
        case Fn.MUL | Fn.DIV if node.fn is Fn.MUL or kind == "f":
            corners = [call(node.fn, x, y) for x, y in itertools.product(a[:2], b[:2])]
            return _extreme(Fn.MIN, corners), _extreme(Fn.MAX, corners)
        case Fn.TANH | Fn.SIGMOID:
            return literal(-1, node.dtype), literal(1, node.dtype)
    return None


def _extreme(fn: Fn, values: list[Scalar]) -> Scalar:
    return functools.reduce(functools.partial(call, fn), values)


def _equality(a: Interval, b: Interval) -> tuple[Scalar, Scalar]:
    return (a.high <= b.low) & (b.high <= a.low), (a.low <= b.high) & (b.low <= a.high)


def _cast_ends(x: Interval, dtype: DType) -> tuple[Scalar, Scalar]:
    if dtype == BOOL:
        return (x.low > 0) | (x.high < 0), (x.low < 0) | (x.high > 0)
    if x.low.dtype == I64 and dtype.kind in "iu":
        return x.low, x.high
    return _widened(cast(x.low, dtype)), _widened(cast(x.high, dtype))
