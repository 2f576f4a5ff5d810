"""Makes the mean of equal values exactly that value, wherever a mean is subtracted.

A norm divides `x - mean` by its own magnitude, so it would scale the mean's rounding error up to 1.
Matching the subtraction covers every way in which a model spells a norm or a variance.
"""

from __future__ import annotations

import functools
import math

from lissom.compiler import sym
from lissom.compiler.graph.builder import Builder, Rule, scalar_of
from lissom.compiler.graph.ir import Value
from lissom.compiler.loop.scalar import F32, F64, I64, Fn
from lissom.compiler.ops import Broadcast, Cast, Elementwise, Gather, Reduce, Reshape, Sizes
from lissom.compiler.sym import Dim

_ADD, _SUB, _DIV = (Elementwise(fn) for fn in (Fn.ADD, Fn.SUB, Fn.DIV))


def exact_mean_rules(*, has_f64: bool) -> tuple[Rule, ...]:
    """With `has_f64`, an f32 mean is summed in f64. Any other takes a second pass."""
    return ((Elementwise, functools.partial(_subtraction, has_f64)),)


def _subtraction(has_f64: bool, builder: Builder, op: Elementwise, *inputs: Value) -> Value | None:
    if op != _SUB or inputs[0].dtype.kind != "f":
        return None
    x, center = inputs
    exact = _exact_mean(builder, center, has_f64)
    # A mean minus itself must stay 0.
    return exact and builder.emit(op, exact if x is center else x, exact)


def _exact_mean(builder: Builder, mean: Value, has_f64: bool) -> Value | None:
    """None unless `mean` is a sum over its count, perhaps rearranged or repeated."""
    if isinstance(mean.op, Reshape | Broadcast | Gather):
        source, *indices = mean.inputs
        exact = _exact_mean(builder, source, has_f64)
        return exact and builder.emit(mean.op, exact, *indices)
    if mean.op != _DIV:
        return None
    total, divisor = mean.inputs
    if not isinstance(total.op, Reduce) or total.op.reducer is not Fn.ADD:
        return None
    [x] = total.inputs
    count = _as_count(divisor, sym.product(x.shape[axis] for axis in total.op.axes))
    if count is None:
        return None
    x = _exact_mean(builder, x, has_f64) or x  # a group norm's is a mean of means
    if has_f64 and x.dtype == F32:
        counts = builder.emit(Cast(F64), _filled(builder, count, x.rank))
        wide = builder.emit(_DIV, builder.emit(total.op, builder.emit(Cast(F64), x)), counts)
        return builder.emit(Cast(F32), wide)
    # The mean is the left operand here, so this subtraction does not match the rule again.
    error = builder.emit(_DIV, builder.emit(total.op, builder.emit(_SUB, mean, x)), divisor)
    infinity = builder.scalar(math.inf, x.dtype, x.rank)
    is_finite = builder.emit(
        Elementwise(Fn.LESS), builder.emit(Elementwise(Fn.ABS), error), infinity
    )
    corrected = builder.emit(_ADD, mean, builder.emit(Elementwise(Fn.NEG), error))
    return builder.emit(Elementwise(Fn.SELECT), is_finite, corrected, mean)


def _as_count(divisor: Value, terms: Dim) -> Dim | None:
    """The integer that `divisor` stands for, if that is the number of `terms`."""
    if isinstance(terms, int):
        return terms if scalar_of(divisor) == divisor.dtype.type(terms) else None
    while isinstance(divisor.op, Reshape | Cast):
        [divisor] = divisor.inputs
    counts = divisor.op.values if isinstance(divisor.op, Sizes) else ()
    return counts[0] if counts in ((terms,), (sym.maximum(terms, 1),)) else None


def _filled(builder: Builder, count: Dim, rank: int) -> Value:
    if isinstance(count, int):
        return builder.scalar(count, I64, rank)
    return builder.emit(Sizes((count,), (1,) * rank))
