"""Tensor functions for `@lissom.function`, with NumPy's spelling. They also run on NumPy arrays.

Most are NumPy's own, so `np.tanh(x)` compiles just like `lissom.ops.tanh(x)`. Those that make
floats from nothing give float32.
"""

# ruff: noqa: A001

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, TypeAlias, TypeVar

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from lissom.language.annotations import ElementType
from lissom.runtime.device import Device

_IMPORTED = set(globals())

_Array: TypeAlias = NDArray[Any]
_T = TypeVar("_T")
_DType: TypeAlias = DTypeLike | ElementType | None
_Shape: TypeAlias = int | Sequence[int]


def _astype(x: ArrayLike, dtype: DTypeLike, /) -> _Array:
    """For NumPy 1, which has only the method."""
    return np.array(x, dtype)


abs = np.abs
"""The absolute value of each element."""
add = np.add
"""The elementwise sum."""
all = np.all
"""Whether all elements along the given axes are true."""
any = np.any
"""Whether any element along the given axes is true."""
argmax = np.argmax
"""The index of the largest element along an axis."""
argmin = np.argmin
"""The index of the smallest element along an axis."""
astype = getattr(np, "astype", _astype)
"""Converts a tensor to another dtype."""
bitwise_and = np.bitwise_and
"""The elementwise `&` of integers or bools."""
bitwise_or = np.bitwise_or
"""The elementwise `|` of integers or bools."""
bitwise_xor = np.bitwise_xor
"""The elementwise `^` of integers or bools."""
broadcast_to = np.broadcast_to
"""Broadcasts a tensor to a shape."""
ceil = np.ceil
"""Rounds each element up."""
clip = np.clip
"""Limits each element to a range."""
concatenate = np.concatenate
"""Joins tensors along an existing axis."""
cos = np.cos
"""The cosine of each element."""
divide = np.divide
"""The elementwise true quotient."""
dot = np.dot
"""The dot product of two tensors."""
equal = np.equal
"""The elementwise `==`."""
exp = np.exp
"""The exponential of each element."""
expand_dims = np.expand_dims
"""Inserts axes of size 1."""
flip = np.flip
"""Reverses the order of the elements along the given axes."""
floor = np.floor
"""Rounds each element down."""
floor_divide = np.floor_divide
"""The elementwise `//`."""
full_like = np.full_like
"""A tensor with another's shape and dtype, filled with one value."""
greater = np.greater
"""The elementwise `>`."""
greater_equal = np.greater_equal
"""The elementwise `>=`."""
invert = np.invert
"""The elementwise `~` of integers or bools."""
isfinite = np.isfinite
"""Whether each element is neither infinite nor NaN."""
isinf = np.isinf
"""Whether each element is infinite."""
isnan = np.isnan
"""Whether each element is NaN."""
left_shift = np.left_shift
"""The elementwise `<<`."""
less = np.less
"""The elementwise `<`."""
less_equal = np.less_equal
"""The elementwise `<=`."""
log = np.log
"""The natural logarithm of each element."""
logical_and = np.logical_and
"""Whether both elements of each pair are true."""
logical_not = np.logical_not
"""Whether each element is false."""
logical_or = np.logical_or
"""Whether either element of each pair is true."""
logical_xor = np.logical_xor
"""Whether exactly one element of each pair is true."""
matmul = np.matmul
"""The matrix product, with broadcast batch axes."""
max = np.max
"""The largest element along the given axes."""
maximum = np.maximum
"""The elementwise larger of two tensors."""
mean = np.mean
"""The mean along the given axes."""
min = np.min
"""The smallest element along the given axes."""
minimum = np.minimum
"""The elementwise smaller of two tensors."""
moveaxis = np.moveaxis
"""Moves an axis to another position."""
multiply = np.multiply
"""The elementwise product."""
negative = np.negative
"""Negates each element."""
not_equal = np.not_equal
"""The elementwise `!=`."""
ones_like = np.ones_like
"""A tensor of ones with another's shape and dtype."""
outer = np.outer
"""The outer product of two flattened tensors."""
pad = np.pad
"""Pads a tensor. Only the mode `"constant"` compiles."""
power = np.power
"""The elementwise `**`."""
prod = np.prod
"""The product along the given axes."""
ravel = np.ravel
"""Flattens a tensor into a vector."""
remainder = np.remainder
"""The elementwise `%`, with the sign of the divisor."""
reshape = np.reshape
"""The same elements in another shape."""
right_shift = np.right_shift
"""The elementwise `>>`."""
round = np.round
"""Rounds each element to the nearest integer, with ties to even."""
sign = np.sign
"""The sign of each element: -1, 0 or 1."""
sin = np.sin
"""The sine of each element."""
sort = np.sort
"""Sorts along an axis, with NaN last."""
split = np.split
"""Splits a tensor along an axis, into equal parts or at given indices."""
sqrt = np.sqrt
"""The square root of each element."""
square = np.square
"""The square of each element."""
squeeze = np.squeeze
"""Removes axes of size 1."""
stack = np.stack
"""Joins tensors along a new axis."""
std = np.std
"""The standard deviation along the given axes."""
subtract = np.subtract
"""The elementwise difference."""
sum = np.sum
"""The sum along the given axes."""
swapaxes = np.swapaxes
"""Exchanges two axes."""
take = np.take
"""Selects slices along an axis, by their indices."""
take_along_axis = np.take_along_axis
"""Selects elements along an axis, by indices of the same rank."""
tanh = np.tanh
"""The hyperbolic tangent of each element."""
tile = np.tile
"""Repeats a tensor along each axis."""
transpose = np.transpose
"""Permutes the axes, or by default reverses them."""
tril = np.tril
"""Keeps the lower triangle of each matrix, and zeroes the rest."""
triu = np.triu
"""Keeps the upper triangle of each matrix, and zeroes the rest."""
trunc = np.trunc
"""Rounds each element toward zero."""
var = np.var
"""The variance along the given axes."""
where = np.where
"""Chooses each element from one of two tensors, by a condition."""
zeros_like = np.zeros_like
"""A tensor of zeros with another's shape and dtype."""


def array(object: ArrayLike, dtype: _DType = None) -> _Array:  # noqa: A002
    """Makes a tensor of numbers, tensors or nested lists of them. Python floats give float32."""
    if dtype is not None:
        return np.array(object, dtype.dtype if isinstance(dtype, ElementType) else dtype)
    result = np.array(object)
    return result.astype(np.float32) if _is_implicit_float64(result, object) else result


def _is_implicit_float64(result: _Array, source: object) -> bool:
    def holds_float64(item: object) -> bool:
        if isinstance(item, list | tuple):
            return True in map(holds_float64, item)
        return isinstance(item, np.ndarray | np.generic) and item.dtype == np.float64

    return result.dtype == np.float64 and not holds_float64(source)


def asarray(a: ArrayLike, dtype: _DType = None) -> _Array:
    """Like `array`, but returns an array as it is if no dtype is given."""
    return a if isinstance(a, np.ndarray) and dtype is None else array(a, dtype)


def full(shape: _Shape, fill_value: ArrayLike, dtype: _DType = None) -> _Array:
    """A tensor filled with one value. A Python float gives float32."""
    return np.full(shape, array(fill_value, dtype))


def zeros(shape: _Shape, dtype: _DType = None) -> _Array:
    """A tensor of zeros, of float32 by default."""
    return full(shape, 0.0, dtype)


def ones(shape: _Shape, dtype: _DType = None) -> _Array:
    """A tensor of ones, of float32 by default."""
    return full(shape, 1.0, dtype)


def arange(start: Any, stop: Any = None, step: Any = 1, dtype: _DType = None) -> _Array:
    """Evenly spaced numbers from `start` up to, but not including, `stop`. Floats give float32."""
    result = np.arange(start, stop, step)
    if dtype is None and _is_implicit_float64(result, (start, stop, step)):
        dtype = np.float32
    return array(result, dtype)


def _real(x: ArrayLike) -> _Array:
    values = asarray(x)
    return values if values.dtype.kind == "f" else values.astype(np.float32)


def relu(x: ArrayLike) -> _Array:
    """The larger of each element and 0."""
    result: _Array = np.maximum(asarray(x), 0)
    return result


def sigmoid(x: ArrayLike) -> _Array:
    """`1 / (1 + exp(-x))` of each element."""
    with np.errstate(over="ignore"):
        result: _Array = 1 / (1 + np.exp(-_real(x)))
    return result


def erf(x: ArrayLike) -> _Array:
    """The error function of each element."""
    values = _real(x)
    return np.asarray(np.frompyfunc(math.erf, 1, 1)(values), values.dtype)


def gelu(x: ArrayLike) -> _Array:
    """The GELU activation of each element, in its exact form with `erf`."""
    values = _real(x)
    result: _Array = values * 0.5 * (erf(values * math.sqrt(0.5)) + 1)
    return result


def _minus_max(x: ArrayLike, axis: int) -> _Array:
    values = _real(x)
    result: _Array = values - values.max(axis, keepdims=True, initial=-np.inf)
    return result


def softmax(x: ArrayLike, axis: int = -1) -> _Array:
    """The exponentials of `x`, scaled to sum to 1 along `axis`."""
    powers = np.exp(_minus_max(x, axis))
    result: _Array = powers / powers.sum(axis, keepdims=True)
    return result


def log_softmax(x: ArrayLike, axis: int = -1) -> _Array:
    """The logarithm of `softmax`, computed without overflow."""
    shifted = _minus_max(x, axis)
    result: _Array = shifted - np.log(np.exp(shifted).sum(axis, keepdims=True))
    return result


def layer_norm(
    x: ArrayLike, weight: ArrayLike | None = None, bias: ArrayLike | None = None, eps: float = 1e-5
) -> _Array:
    """Normalises the last axis to mean 0 and variance 1, then applies `weight` and `bias`."""
    values = _real(x)
    deviations = values - values.mean(-1, keepdims=True)
    result: _Array = deviations / np.sqrt(np.square(deviations).mean(-1, keepdims=True) + eps)
    if weight is not None:
        result = result * _real(weight)
    return result if bias is None else result + _real(bias)


def argsort(a: ArrayLike, axis: int | None = -1) -> _Array:
    """The indices that sort `a` along an axis. The sort is stable, with NaN last."""
    return np.argsort(a, axis, kind="stable")


def top_k(a: ArrayLike, k: int, axis: int = -1) -> tuple[_Array, _Array]:
    """The `k` largest elements along an axis and their indices, largest first.

    NaN counts as larger than every number, and equal elements keep their order.
    """
    values = asarray(a)
    length = values.shape[axis]
    if not 0 <= k <= length:
        raise ValueError(f"an axis of size {length} has no {k} largest elements")
    order = length - 1 - np.flip(argsort(np.flip(values, axis), axis), axis)
    indices = np.take(order, np.arange(k), axis)
    return np.take_along_axis(values, indices, axis), indices


def _from_pairs(z: ArrayLike) -> _Array:
    pairs = _real(z)
    if pairs.ndim < 2 or pairs.shape[-1] != 2:
        raise ValueError(f"complex signals have the shape [..., points, 2], not {pairs.shape}")
    return np.ascontiguousarray(pairs, np.float64).view(np.complex128)[..., 0]


def _as_pairs(z: _Array, like: ArrayLike) -> _Array:
    return np.stack([z.real, z.imag], -1).astype(_real(like).dtype)


def fft(z: ArrayLike, n: int | None = None) -> _Array:
    """The Fourier transform of complex signals `[..., points, 2]`, cut or zero-padded to `n`."""
    return _as_pairs(np.fft.fft(_from_pairs(z), n), z)


def ifft(z: ArrayLike, n: int | None = None) -> _Array:
    """The inverse of `fft`."""
    return _as_pairs(np.fft.ifft(_from_pairs(z), n), z)


def rfft(x: ArrayLike, n: int | None = None) -> _Array:
    """The spectra `[..., n // 2 + 1, 2]` of real signals along the last axis, of length `n`."""
    return _as_pairs(np.fft.rfft(_real(x).astype(np.float64), n), x)


def irfft(z: ArrayLike, n: int | None = None) -> _Array:
    """The real signals of length `n` whose `rfft` is `z`. By default `n` is even."""
    return np.fft.irfft(_from_pairs(z), n).astype(_real(z).dtype)


def on_device(x: _T, device: Device | str) -> _T:
    """Pins an expression to a device. Called from Python, it just returns `x`.

    Args:
        x: The expression, whose value is a tensor or a tuple of them.
        device: A device, or its kind, such as `"cpu"`.

    Returns:
        The value of `x`, computed on that device.
    """
    return x


__all__ = [name for name in sorted(set(globals()) - _IMPORTED) if not name.startswith("_")]
