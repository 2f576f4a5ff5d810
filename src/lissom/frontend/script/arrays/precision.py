"""Keeps a model in f32 where NumPy would use float64, without changing any discrete result.

NumPy makes float64 of integers, Python floats and captured float64 arrays, as in `ids / 3`. Such a
formula is traced in both dtypes, and gives a `DemotedTensor`. The float64 version is used where a
rounding error could change the result outright: in a floor, a comparison or a conversion to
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
    implementation: Callable[..., Value], *, rounds: bool = False
) -> Callable[..., Value]:
    """Traces in both dtypes. If it `rounds`, even the f32 result is converted from float64."""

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
        return _combine(trace(), wide, rounds)

    return call


def _has_own_float_dtype(value: Value) -> bool:
    is_array = isinstance(value, Tensor | np.ndarray)
    return is_array and value.dtype.kind == "f" and not is_demoted(value)


def _holds(result: Value, dtype: DType) -> bool:
    return any(isinstance(x, Tensor) and x.dtype == dtype for x in leaves(result))


def _combine(narrow: Value, wide: Value, rounds: bool) -> Value:
    if isinstance(narrow, tuple):
        return type(narrow)(_combine(*pair, rounds) for pair in zip(narrow, wide, strict=True))
    if not _holds(narrow, F32):
        return wide
    if not _holds(wide, F64):
        return narrow  # The program asked for f32.
    return DemotedTensor(wide.tracer, (wide.astype(F32) if rounds else narrow).value, wide)
