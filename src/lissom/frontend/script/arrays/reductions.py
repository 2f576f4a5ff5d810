"""Functions that work along axes: reductions, normalisations and sorting."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from lissom import ops
from lissom.compiler import sym
from lissom.compiler.loop.scalar import BOOL, F64, Fn
from lissom.errors import CompileError
from lissom.frontend.script.arrays.arguments import (
    along,
    axes_or_all,
    dim_of,
    fixed,
    flag,
    optional_dtype,
    real,
    real_dtype,
    tensor,
)
from lissom.frontend.script.arrays.tables import Implementation, implements
from lissom.frontend.script.arrays.ufuncs import bool_as_int8
from lissom.frontend.script.values import Value, describe
from lissom.frontend.tensors import Tensor, Tracer, norms, sorting
from lissom.frontend.tensors.arithmetic import maximum, sqrt
from lissom.frontend.tensors.indexing import take_along_axis
from lissom.frontend.tensors.reductions import mean, position_of_extreme, reduce, total
from lissom.frontend.tensors.shaping import distinct_axes, squeeze, view
from lissom.frontend.tensors.sizes import size_scalar


def _reduced(
    x: Tensor, axis: Value, keepdims: Value, function: Callable[[Tensor, Sequence[int]], Tensor]
) -> Tensor:
    axes = distinct_axes(axes_or_all(x, axis), x.rank)
    result = function(x, axes)
    return result if flag(keepdims, "keepdims") else squeeze(result, axes)


def _accumulation(fn: Fn, on_bools: Fn) -> Implementation:
    def accumulate(
        tracer: Tracer,
        a: Value,
        axis: Value = None,
        dtype: Value = None,
        *,
        keepdims: Value = False,
    ) -> Tensor:
        x = tensor(tracer, a, optional_dtype(dtype))
        if dtype is None and x.dtype.kind != "f":
            x = x.astype(np.dtype(np.uint64 if x.dtype.kind == "u" else np.int64))
        combine = on_bools if x.dtype == BOOL else fn
        return _reduced(x, axis, keepdims, lambda x, axes: reduce(combine, x, axes))

    return accumulate


def _extreme(fn: Fn) -> Implementation:
    def nonempty(x: Tensor, axes: Sequence[int]) -> Tensor:
        for axis in axes:
            message = "an empty axis has no largest or smallest element"
            x.tracer.require(sym.at_least(x.shape[axis], 1), message)
        return reduce(fn, x, axes)

    return lambda tracer, a, axis=None, *, keepdims=False: _reduced(
        tensor(tracer, a), axis, keepdims, nonempty
    )


def _logical_reduction(fn: Fn) -> Implementation:
    return lambda tracer, a, axis=None, *, keepdims=False: _reduced(
        tensor(tracer, a, BOOL), axis, keepdims, lambda x, axes: reduce(fn, x, axes)
    )


def _arg_extreme(fn: Fn) -> Implementation:
    def find(tracer: Tracer, a: Value, axis: Value = None, *, keepdims: Value = False) -> Tensor:
        x, searched = along(tracer, a, axis)
        found = position_of_extreme(fn, x, searched)
        if not flag(keepdims, "keepdims"):
            return squeeze(found, [searched])
        return view(found, [1] * tensor(tracer, a).rank) if axis is None else found

    return find


implements(ops.sum, method="sum")(_accumulation(Fn.ADD, on_bools=Fn.MAX))
implements(ops.prod, method="prod")(_accumulation(Fn.MUL, on_bools=Fn.MIN))
implements(ops.max, np.amax, method="max")(_extreme(Fn.MAX))
implements(ops.min, np.amin, method="min")(_extreme(Fn.MIN))
implements(ops.any, method="any")(_logical_reduction(Fn.MAX))
implements(ops.all, method="all")(_logical_reduction(Fn.MIN))
implements(ops.argmax, method="argmax")(_arg_extreme(Fn.MAX))
implements(ops.argmin, method="argmin")(_arg_extreme(Fn.MIN))


def _statistic(
    x: Tensor, axis: Value, keepdims: Value, function: Callable[[Tensor, Sequence[int]], Tensor]
) -> Tensor:
    if x.dtype.kind == "f":
        return _reduced(x, axis, keepdims, function)
    return _reduced(x.astype(F64), axis, keepdims, function).astype(real_dtype(x))


@implements(ops.mean, method="mean")
def _mean(tracer: Tracer, a: Value, axis: Value = None, *, keepdims: Value = False) -> Tensor:
    return _statistic(tensor(tracer, a), axis, keepdims, mean)


@implements(ops.var, method="var")
def _variance(
    tracer: Tracer, a: Value, axis: Value = None, *, ddof: Value = 0, keepdims: Value = False
) -> Tensor:
    def variance(x: Tensor, axes: Sequence[int]) -> Tensor:
        deviations = x - mean(x, axes)
        count = size_scalar(tracer, sym.product(x.shape[axis] for axis in axes))
        freedom = count.astype(x.dtype) - tensor(tracer, ddof, x.dtype)
        return total(deviations * deviations, axes) / maximum(freedom, 0)

    return _statistic(tensor(tracer, a), axis, keepdims, variance)


@implements(ops.std, method="std")
def _deviation(
    tracer: Tracer, a: Value, axis: Value = None, *, ddof: Value = 0, keepdims: Value = False
) -> Tensor:
    return sqrt(_variance(tracer, a, axis, ddof=ddof, keepdims=keepdims))


@implements(ops.softmax)
def _softmax(tracer: Tracer, x: Value, axis: Value = -1) -> Tensor:
    return norms.softmax(real(tracer, x), fixed(axis, "the axis"))


@implements(ops.log_softmax)
def _log_softmax(tracer: Tracer, x: Value, axis: Value = -1) -> Tensor:
    return norms.log_softmax(real(tracer, x), fixed(axis, "the axis"))


@implements(ops.layer_norm)
def _layer_norm(
    tracer: Tracer, x: Value, weight: Value = None, bias: Value = None, eps: Value = 1e-5
) -> Tensor:
    if not isinstance(eps, float):
        raise CompileError(
            f"eps must be a float that is known at compile time, not {describe(eps)}"
        )
    rows = real(tracer, x)
    result = norms.standardize(rows, rows.axis(-1), eps).result
    if weight is not None:
        result = result * tensor(tracer, weight, rows.dtype)
    return result if bias is None else result + tensor(tracer, bias, rows.dtype)


@implements(ops.argsort, np.argsort, method="argsort")
def _argsort(tracer: Tracer, a: Value, axis: Value = -1, *, stable: Value = True) -> Tensor:
    flag(stable, "stable")  # A stable order serves either way.
    x, sorted_axis = along(tracer, a, axis)
    return sorting.argsort(bool_as_int8(x), sorted_axis)


@implements(ops.sort)
def _sort(tracer: Tracer, a: Value, axis: Value = -1) -> Tensor:
    x, sorted_axis = along(tracer, a, axis)
    return take_along_axis(x, sorting.argsort(bool_as_int8(x), sorted_axis), sorted_axis)


@implements(ops.top_k)
def _top_k(tracer: Tracer, a: Value, k: Value, axis: Value = -1) -> tuple[Tensor, Tensor]:
    x, searched = along(tracer, a, fixed(axis, "the axis"))
    indices = sorting.positions_of_first(
        bool_as_int8(x), dim_of(tracer, k), searched, descending=True
    )
    return take_along_axis(x, indices, searched), indices
