"""Keeps a model in f32 where NumPy would use float64, with f32's accuracy in each result.

NumPy makes float64 of integers, Python floats and captured float64 arrays, as in `ids / 3`. Such a
formula is traced in both dtypes, and gives a `DemotedTensor`. The float64 version is used where a
rounding error could spoil the result: in a floor, a difference, a comparison or a conversion to
integers. Otherwise nothing reads it, and it is pruned.
"""

from __future__ import annotations

import functools
from collections.abc import Callable

import numpy as np

from lissom.compiler.loop.scalar import F32, F64, DType
from lissom.frontend.script.arrays.arguments import leaves
from lissom.frontend.script.values import DemotedTensor, Float, Value, is_demoted, wide_floats
from lissom.frontend.tensors import Tensor, Tracer


def with_float64(
    implementation: Callable[..., Value], *, is_ill_conditioned: bool = False
) -> Callable[..., Value]:
    """An ill-conditioned function magnifies errors, so even its f32 result comes from float64."""

    @functools.wraps(implementation)
    def call(tracer: Tracer, /, *args: Value, **kwargs: Value) -> Value:
        trace = functools.partial(implementation, tracer, *args, **kwargs)
        operands = list(leaves((*args, *kwargs.values())))
        if any(map(_has_own_float_dtype, operands)):
            return trace()
        has_floats = any(isinstance(x, float | Float) or is_demoted(x) for x in operands)
        if not has_floats and not _holds(result := trace(), F32):
            return result
        with wide_floats():
            wide = trace()
        if not _holds(wide, F32) and not _holds(wide, F64):
            return wide
        return _combine(trace(), wide, is_ill_conditioned)

    return call


def _has_own_float_dtype(value: Value) -> bool:
    is_array = isinstance(value, Tensor | np.ndarray)
    return is_array and value.dtype.kind == "f" and not is_demoted(value)


def _holds(result: Value, dtype: DType) -> bool:
    return any(isinstance(x, Tensor) and x.dtype == dtype for x in leaves(result))


def _combine(narrow: Value, wide: Value, is_ill_conditioned: bool) -> Value:
    if isinstance(narrow, tuple):
        return type(narrow)(
            _combine(*pair, is_ill_conditioned) for pair in zip(narrow, wide, strict=True)
        )
    if not _holds(narrow, F32):
        return wide
    if not _holds(wide, F64):
        return narrow  # The program asked for f32.
    demoted = wide.astype(F32) if is_ill_conditioned else narrow
    return DemotedTensor(wide.tracer, demoted.value, wide)
