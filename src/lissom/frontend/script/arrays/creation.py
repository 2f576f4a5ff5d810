"""Functions that make tensors, or change their dtype."""

from __future__ import annotations

import math

import numpy as np

from lissom import ops
from lissom.compiler.graph.types import DTYPES
from lissom.compiler.loop.scalar import F64, I64, DType
from lissom.errors import CompileError
from lissom.frontend.script.arrays.arguments import (
    common_dtype,
    dims_of,
    dtype_of,
    optional_dtype,
    tensor,
)
from lissom.frontend.script.arrays.tables import Implementation, implements
from lissom.frontend.script.values import Value, describe
from lissom.frontend.tensors import Tensor, Tracer, creation
from lissom.frontend.tensors.shaping import broadcast_to


@implements(ops.array, np.array)
def _array(tracer: Tracer, object: Value, dtype: Value = None) -> Tensor:  # noqa: A002
    return tensor(tracer, object, optional_dtype(dtype))


@implements(ops.asarray, np.asarray)
def _as_array(tracer: Tracer, a: Value, dtype: Value = None) -> Tensor:
    return tensor(tracer, a, optional_dtype(dtype))


@implements(ops.astype, method="astype")
def _as_type(tracer: Tracer, x: Value, /, dtype: Value) -> Tensor:
    return tensor(tracer, x, dtype_of(dtype))


@implements(np.copy, method="copy")
def _copy(tracer: Tracer, a: Value) -> Tensor:
    """Tensors never change, so one serves as its own copy."""
    return tensor(tracer, a)


def _conversion(dtype: DType) -> Implementation:
    return lambda tracer, value, /: tensor(tracer, value, dtype)


for _dtype in DTYPES:
    implements(_dtype.type)(_conversion(_dtype))


@implements(ops.full, np.full)
def _full(tracer: Tracer, shape: Value, fill_value: Value, dtype: Value = None) -> Tensor:
    return creation.full(dims_of(tracer, shape), tensor(tracer, fill_value, optional_dtype(dtype)))


@implements(ops.full_like)
def _full_like(tracer: Tracer, a: Value, fill_value: Value, dtype: Value = None) -> Tensor:
    model = tensor(tracer, a, optional_dtype(dtype))
    return broadcast_to(tensor(tracer, fill_value, model.dtype), model.shape)


def _filled(number: float) -> Implementation:
    return lambda tracer, shape, dtype=None: _full(tracer, shape, number, dtype)


def _filled_like(number: float) -> Implementation:
    return lambda tracer, a, dtype=None: _full_like(tracer, a, number, dtype)


implements(ops.zeros, np.zeros)(_filled(0.0))
implements(ops.ones, np.ones)(_filled(1.0))
implements(ops.zeros_like)(_filled_like(0.0))
implements(ops.ones_like)(_filled_like(1.0))


@implements(ops.arange, np.arange)
def _arange(
    tracer: Tracer, start: Value, stop: Value = None, step: Value = 1, dtype: Value = None
) -> Tensor:
    if stop is None:
        start, stop = 0, start
    natural = common_dtype(start, stop, step)
    # In f32, the count of steps would often differ from NumPy's by one.
    wide = F64 if natural.kind == "f" else I64
    limits = [tensor(tracer, value, wide) for value in (start, stop, step)]
    for value, limit in zip((start, stop, step), limits, strict=True):
        if limit.rank or (isinstance(value, float) and not math.isfinite(value)):
            raise CompileError(f"arange takes finite numbers, not this {describe(value)}")
    result = natural if natural.kind == "f" else I64
    return creation.arange(*limits).astype(result if dtype is None else dtype_of(dtype))
