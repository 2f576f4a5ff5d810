"""Reductions and running totals."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import TypeAlias

from lissom.compiler import sym
from lissom.compiler.loop.scalar import BOOL, Fn
from lissom.frontend.tensors import Tensor, cumulative, reductions
from lissom.frontend.tensors.arithmetic import equal, is_nan, maximum, sqrt, where
from lissom.frontend.tensors.creation import positions
from lissom.frontend.tensors.indexing import slice_axis
from lissom.frontend.tensors.reductions import mean, norm, reduce, total
from lissom.frontend.tensors.shaping import concat, ravel, squeeze, view
from lissom.frontend.torch.call import Call
from lissom.frontend.torch.operators.indexing import at_least_vector
from lissom.frontend.torch.registry import converts

Axes: TypeAlias = int | Sequence[int] | None
"""None, or an empty list, means all."""
_Reduction: TypeAlias = Callable[[Tensor, Sequence[int]], Tensor]


def _axes(x: Tensor, given: Axes) -> list[int]:
    if x.rank == 0:
        return []
    return [
        x.axis(axis) for axis in ([given] if isinstance(given, int) else given or range(x.rank))
    ]


def _reduce(
    reduction: _Reduction, call: Call, x: Tensor, given: Axes = None, keep: bool = False
) -> Tensor:
    axes = _axes(x, given)
    result = reduction(call.operand(x), axes)
    return result if keep else squeeze(result, axes)


def _extreme(fn: Fn, x: Tensor, axes: Sequence[int]) -> Tensor:
    is_filled = sym.product(sym.at_least(x.shape[axis], 1) for axis in axes)
    x.tracer.require(is_filled, "an empty axis has no largest or smallest element")
    return reduce(fn, x, axes)


_REDUCTIONS: dict[str, _Reduction] = {
    "amax max": functools.partial(_extreme, Fn.MAX),
    "amin min": functools.partial(_extreme, Fn.MIN),
    "logsumexp": reductions.log_sum_exp,
    "mean mean.dim": mean,
    "prod prod.dim_int": functools.partial(reduce, Fn.MUL),
    "sum sum.dim_IntList": total,
}
for _names, _reduction in _REDUCTIONS.items():
    converts(_names)(functools.partial(_reduce, _reduction))


def _quantify(fn: Fn, call: Call, x: Tensor, given: Axes = None, keep: bool = False) -> Tensor:
    # Only for `any` and `all` does an empty list mean no axes.
    axes = [] if given in ([], ()) else _axes(x, given)
    result = reduce(fn, x.astype(BOOL), axes)
    return result if keep else squeeze(result, axes)


converts("any any.dim any.dims")(functools.partial(_quantify, Fn.MAX))
converts("all all.dim all.dims")(functools.partial(_quantify, Fn.MIN))


def _position(fn: Fn, call: Call, x: Tensor, axis: int | None, keep: bool) -> Tensor:
    x = call.operand(x, x.dtype)
    if axis is None or x.rank == 0:
        found = reductions.position_of_extreme(fn, ravel(x), 0)
        return view(found, [1] * x.rank if keep else [])
    found = reductions.position_of_extreme(fn, x, axis)
    return found if keep else squeeze(found, [axis])


def _extreme_and_position(fn: Fn, call: Call, x: Tensor, axis: int, keep: bool) -> list[Tensor]:
    values = _reduce(functools.partial(_extreme, fn), call, x, axis, keep)
    return [values, _position(fn, call, x, axis, keep)]


def _running(fn: Fn, call: Call, x: Tensor, axis: int) -> Tensor:
    return view(cumulative.running(fn, at_least_vector(call.operand(x)), axis), x.shape)


def _running_extreme(fn: Fn, call: Call, x: Tensor, axis: int) -> list[Tensor]:
    rows = at_least_vector(call.operand(x))
    extremes = cumulative.running(fn, rows, axis)
    records = where(equal(rows, extremes) | is_nan(rows), positions(rows, axis), 0)
    return [view(y, x.shape) for y in (extremes, cumulative.running(Fn.MAX, records, axis))]


for _name, _fn in (("max", Fn.MAX), ("min", Fn.MIN)):
    converts(f"arg{_name}")(functools.partial(_position, _fn))
    converts(f"{_name}.dim")(functools.partial(_extreme_and_position, _fn))
    converts(f"cum{_name}")(functools.partial(_running_extreme, _fn))
converts("cumsum")(functools.partial(_running, Fn.ADD))
converts("cumprod")(functools.partial(_running, Fn.MUL))


@converts("logcumsumexp")
def _running_log_sum_exp(call: Call, x: Tensor, axis: int) -> Tensor:
    return view(cumulative.running_log_sum_exp(at_least_vector(call.operand(x)), axis), x.shape)


@converts("var.correction var.dim")
def _variance(call: Call, x: Tensor, given: Axes, correction: float | None, keep: bool) -> Tensor:
    def variance(x: Tensor, axes: Sequence[int]) -> Tensor:
        count = call.operand(sym.product(x.shape[axis] for axis in axes))
        deviations = x - mean(x, axes)
        freedom = maximum(count - call.operand(1 if correction is None else correction), 0)
        return total(deviations * deviations, axes) / freedom

    return _reduce(variance, call, x, given, keep)


@converts("std.correction std.dim")
def _deviation(call: Call, x: Tensor, given: Axes, correction: float | None, keep: bool) -> Tensor:
    return sqrt(_variance(call, x, given, correction, keep))


@converts("var_mean.correction")
def _variance_and_mean(
    call: Call, x: Tensor, given: Axes, correction: float | None, keep: bool
) -> list[Tensor]:
    return [_variance(call, x, given, correction, keep), _reduce(mean, call, x, given, keep)]


@converts("linalg_vector_norm")
def _vector_norm(call: Call, x: Tensor, order: float, given: Axes, keep: bool) -> Tensor:
    return _reduce(functools.partial(norm, order), call, x, given, keep)


@converts("diff")
def _differences(
    call: Call, x: Tensor, order: int, axis: int, before: Tensor | None, after: Tensor | None
) -> Tensor:
    pieces = (before, x, after) if order else (x,)
    x = concat([call.tensor(piece) for piece in pieces if piece is not None], axis)
    for _ in range(order):
        later, earlier = slice_axis(x, axis, 1, x.shape[axis]), slice_axis(x, axis, 0, -1)
        x = later ^ earlier if x.dtype == BOOL else later - earlier
    return x
