"""Tensor functions for `@lissom.function`, with NumPy's spelling. They also run on NumPy arrays.

Most are NumPy's own, so `np.tanh(x)` compiles just like `lissom.ops.tanh(x)`. Those that make
floats from nothing give float32.
"""

# ruff: noqa: A004

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, TypeAlias, TypeVar

import numpy as np
from numpy import (
    abs,
    add,
    all,
    any,
    argmax,
    argmin,
    astype,
    bitwise_and,
    bitwise_or,
    bitwise_xor,
    broadcast_to,
    ceil,
    clip,
    concatenate,
    cos,
    divide,
    dot,
    equal,
    exp,
    expand_dims,
    flip,
    floor,
    floor_divide,
    full_like,
    greater,
    greater_equal,
    invert,
    isfinite,
    isinf,
    isnan,
    left_shift,
    less,
    less_equal,
    log,
    logical_and,
    logical_not,
    logical_or,
    logical_xor,
    matmul,
    max,
    maximum,
    mean,
    min,
    minimum,
    moveaxis,
    multiply,
    negative,
    not_equal,
    ones_like,
    outer,
    pad,
    power,
    prod,
    ravel,
    remainder,
    reshape,
    right_shift,
    round,
    sign,
    sin,
    sort,
    split,
    sqrt,
    square,
    squeeze,
    stack,
    std,
    subtract,
    sum,
    swapaxes,
    take,
    take_along_axis,
    tanh,
    tile,
    transpose,
    tril,
    triu,
    trunc,
    var,
    where,
    zeros_like,
)
from numpy.typing import ArrayLike, DTypeLike, NDArray

from lissom.language.annotations import ElementType
from lissom.runtime.device import Device

__all__ = [
    "abs",
    "add",
    "all",
    "any",
    "arange",
    "argmax",
    "argmin",
    "argsort",
    "array",
    "asarray",
    "astype",
    "bitwise_and",
    "bitwise_or",
    "bitwise_xor",
    "broadcast_to",
    "ceil",
    "clip",
    "concatenate",
    "cos",
    "divide",
    "dot",
    "equal",
    "erf",
    "exp",
    "expand_dims",
    "flip",
    "floor",
    "floor_divide",
    "full",
    "full_like",
    "gelu",
    "greater",
    "greater_equal",
    "invert",
    "isfinite",
    "isinf",
    "isnan",
    "layer_norm",
    "left_shift",
    "less",
    "less_equal",
    "log",
    "log_softmax",
    "logical_and",
    "logical_not",
    "logical_or",
    "logical_xor",
    "matmul",
    "max",
    "maximum",
    "mean",
    "min",
    "minimum",
    "moveaxis",
    "multiply",
    "negative",
    "not_equal",
    "on_device",
    "ones",
    "ones_like",
    "outer",
    "pad",
    "power",
    "prod",
    "ravel",
    "relu",
    "remainder",
    "reshape",
    "right_shift",
    "round",
    "sigmoid",
    "sign",
    "sin",
    "softmax",
    "sort",
    "split",
    "sqrt",
    "square",
    "squeeze",
    "stack",
    "std",
    "subtract",
    "sum",
    "swapaxes",
    "take",
    "take_along_axis",
    "tanh",
    "tile",
    "top_k",
    "transpose",
    "tril",
    "triu",
    "trunc",
    "var",
    "where",
    "zeros",
    "zeros_like",
]

_Array: TypeAlias = NDArray[Any]
_T = TypeVar("_T")
_DType: TypeAlias = DTypeLike | ElementType | None
_Shape: TypeAlias = int | Sequence[int]


def array(object: ArrayLike, dtype: _DType = None) -> _Array:  # noqa: A002
    """Python floats become float32."""
    if dtype is not None:
        return np.array(object, dtype.dtype if isinstance(dtype, ElementType) else dtype)
    result = np.array(object)
    return result.astype(np.float32) if _is_wide_by_default(result, object) else result


def _is_wide_by_default(result: _Array, source: object) -> bool:
    def holds_float64(item: object) -> bool:
        if isinstance(item, list | tuple):
            return True in map(holds_float64, item)
        return isinstance(item, np.ndarray | np.generic) and item.dtype == np.float64

    return result.dtype == np.float64 and not holds_float64(source)


def asarray(a: ArrayLike, dtype: _DType = None) -> _Array:
    return a if isinstance(a, np.ndarray) and dtype is None else array(a, dtype)


def full(shape: _Shape, fill_value: ArrayLike, dtype: _DType = None) -> _Array:
    return np.full(shape, array(fill_value, dtype))


def zeros(shape: _Shape, dtype: _DType = None) -> _Array:
    return full(shape, 0.0, dtype)


def ones(shape: _Shape, dtype: _DType = None) -> _Array:
    return full(shape, 1.0, dtype)


def arange(start: Any, stop: Any = None, step: Any = 1, dtype: _DType = None) -> _Array:
    result = np.arange(start, stop, step)
    if dtype is None and _is_wide_by_default(result, (start, stop, step)):
        dtype = np.float32
    return array(result, dtype)


def _real(x: ArrayLike) -> _Array:
    values = asarray(x)
    return values if values.dtype.kind == "f" else values.astype(np.float32)


def relu(x: ArrayLike) -> _Array:
    result: _Array = np.maximum(asarray(x), 0)
    return result


def sigmoid(x: ArrayLike) -> _Array:
    with np.errstate(over="ignore"):
        result: _Array = 1 / (1 + np.exp(-_real(x)))
    return result


def erf(x: ArrayLike) -> _Array:
    values = _real(x)
    return np.asarray(np.frompyfunc(math.erf, 1, 1)(values), values.dtype)


def gelu(x: ArrayLike) -> _Array:
    """The exact form, with `erf`."""
    values = _real(x)
    result: _Array = values * 0.5 * (erf(values * math.sqrt(0.5)) + 1)
    return result


def _below_peak(x: ArrayLike, axis: int) -> _Array:
    values = _real(x)
    result: _Array = values - values.max(axis, keepdims=True, initial=-np.inf)
    return result


def softmax(x: ArrayLike, axis: int = -1) -> _Array:
    powers = np.exp(_below_peak(x, axis))
    result: _Array = powers / powers.sum(axis, keepdims=True)
    return result


def log_softmax(x: ArrayLike, axis: int = -1) -> _Array:
    shifted = _below_peak(x, axis)
    result: _Array = shifted - np.log(np.exp(shifted).sum(axis, keepdims=True))
    return result


def layer_norm(
    x: ArrayLike, weight: ArrayLike | None = None, bias: ArrayLike | None = None, eps: float = 1e-5
) -> _Array:
    """Mean 0 and variance 1 along the last axis, then times `weight`, plus `bias`."""
    values = _real(x)
    deviations = values - values.mean(-1, keepdims=True)
    result: _Array = deviations / np.sqrt(np.square(deviations).mean(-1, keepdims=True) + eps)
    if weight is not None:
        result = result * _real(weight)
    return result if bias is None else result + _real(bias)


def argsort(a: ArrayLike, axis: int | None = -1) -> _Array:
    """Stable, with NaN last."""
    return np.argsort(a, axis, stable=True)


def top_k(a: ArrayLike, k: int, axis: int = -1) -> tuple[_Array, _Array]:
    """The `k` largest elements and their indices, largest first.

    NaN beats every number, and the first of equal elements comes first.
    """
    values = asarray(a)
    length = values.shape[axis]
    if not 0 <= k <= length:
        raise ValueError(f"an axis of size {length} has no {k} largest elements")
    order = length - 1 - np.flip(argsort(np.flip(values, axis), axis), axis)
    indices = np.take(order, np.arange(k), axis)
    return np.take_along_axis(values, indices, axis), indices


def on_device(x: _T, device: Device | str) -> _T:
    """`x`, a tensor or a tuple of them. Its expression is computed on `"cpu"` or `"opencl"`."""
    return x
