"""NumPy's functions of two tensors, after promotion. Integers wrap around."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from lissom.compiler import sym
from lissom.compiler.loop.scalar import BOOL, F32, F64, I64, Fn
from lissom.compiler.ops import Sizes
from lissom.errors import CompileError
from lissom.frontend.script.arrays.arguments import common_dtype, is_weak, promoted, tensor
from lissom.frontend.script.values import Int, Value, truth
from lissom.frontend.tensors import Tensor, Tracer, arithmetic
from lissom.frontend.tensors.arithmetic import clip, equal, where
from lissom.frontend.tensors.indexing import take
from lissom.frontend.tensors.linear import matmul
from lissom.frontend.tensors.reductions import reduce
from lissom.frontend.tensors.tensor import constant

_MAX_EXACT_INTEGER = 2**53
"""A float64 holds every integer up to this one."""


def bool_as_int8(x: Tensor) -> Tensor:
    """Converts bools to int8, as NumPy does for functions that are not defined on bools."""
    return x.astype(np.dtype(np.int8)) if x.dtype == BOOL else x


def add(a: Tensor, b: Tensor) -> Tensor:
    if a.dtype == BOOL and isinstance(a.value.op, Sizes) and isinstance(b.value.op, Sizes):
        raise CompileError(
            "+ of NumPy's bools is their logical or: write | for that, or int(a) + int(b) to count"
        )
    return a | b if a.dtype == BOOL else a + b


def subtract(a: Tensor, b: Tensor) -> Tensor:
    if a.dtype == BOOL:
        raise CompileError("bool tensors cannot be subtracted: use ^, or convert them with astype")
    return a - b


def multiply(a: Tensor, b: Tensor) -> Tensor:
    return a & b if a.dtype == BOOL else a * b


def minimum(a: Tensor, b: Tensor) -> Tensor:
    return a & b if a.dtype == BOOL else arithmetic.minimum(a, b)


def maximum(a: Tensor, b: Tensor) -> Tensor:
    return a | b if a.dtype == BOOL else arithmetic.maximum(a, b)


def floor_divide(a: Tensor, b: Tensor) -> Tensor:
    a, b = bool_as_int8(a), bool_as_int8(b)
    return a / b if a.dtype.kind == "u" else arithmetic.floor_divide(a, b)


def remainder(a: Tensor, b: Tensor) -> Tensor:
    return arithmetic.remainder(bool_as_int8(a), bool_as_int8(b))


def power(a: Tensor, b: Tensor) -> Tensor:
    if b.dtype.kind == "i":
        is_negative = reduce(Fn.MAX, b < 0, range(b.rank))
        message = "integers cannot be raised to a negative power: convert them with astype"
        b.tracer.require(1 - truth(b.tracer, is_negative), message)
    return arithmetic.power(bool_as_int8(a), bool_as_int8(b))


def matrix_product(a: Tensor, b: Tensor) -> Tensor:
    if a.dtype == BOOL:
        return matmul(a.astype(I64), b.astype(I64)).astype(BOOL)
    return matmul(a, b)


def _require_integers(x: Tensor) -> Tensor:
    if x.dtype.kind == "f":
        raise CompileError(f"bitwise operations need integers or bools, not {x.type}")
    return x


def bitwise_and(a: Tensor, b: Tensor) -> Tensor:
    return _require_integers(a) & b


def bitwise_or(a: Tensor, b: Tensor) -> Tensor:
    return _require_integers(a) | b


def bitwise_xor(a: Tensor, b: Tensor) -> Tensor:
    return _require_integers(a) ^ b


def invert(x: Tensor) -> Tensor:
    return ~_require_integers(x)


def negative(x: Tensor) -> Tensor:
    if x.dtype == BOOL:
        raise CompileError("a bool tensor cannot be negated: use ~")
    return -x


def shift_left(a: Tensor, count: Tensor) -> Tensor:
    a, count = bool_as_int8(_require_integers(a)), bool_as_int8(count)
    last = 8 * a.dtype.itemsize - 1
    return where((count >= 0) & (count <= last), a * _power_of_two(count, last), 0)


def shift_right(a: Tensor, count: Tensor) -> Tensor:
    a, count = bool_as_int8(_require_integers(a)), bool_as_int8(count)
    last = int(np.iinfo(a.dtype).max).bit_length() - 1
    shifted = floor_divide(a, _power_of_two(count, last))
    return where((count >= 0) & (count <= last), shifted, -(a < 0).astype(a.dtype))


def _power_of_two(exponent: Tensor, last: int) -> Tensor:
    powers = np.array([1 << bit for bit in range(last + 1)], np.uint64).astype(exponent.dtype)
    return take(constant(exponent.tracer, powers), clip(exponent, 0, last).astype(I64), 0)


def compare(
    tracer: Tracer, relation: Callable[[Tensor, Tensor], Tensor], a: Value, b: Value
) -> Tensor:
    """Unlike arithmetic, a comparison is exact even if one side does not fit the other's dtype."""
    dtype, own = common_dtype(a, b), [common_dtype(x) for x in (a, b) if not is_weak(x)]
    if dtype.kind == "f":
        dtype = dtype if dtype in own else F64
        zero = constant(tracer, 0, dtype)
        if _would_round(a, b):
            return relation(_difference(tensor(tracer, a), tensor(tracer, b, dtype)), zero)
        if _would_round(b, a):
            return relation(zero, _difference(tensor(tracer, b), tensor(tracer, a, dtype)))
        return relation(tensor(tracer, a, dtype), tensor(tracer, b, dtype))
    if dtype.kind in "iu" and dtype.itemsize < I64.itemsize and len(own) == 1:
        limits, number = np.iinfo(dtype), a if is_weak(a) else b
        if not (isinstance(number, int) and limits.min <= number <= limits.max):
            return relation(tensor(tracer, a, I64), tensor(tracer, b, I64))
    return relation(*map(bool_as_int8, promoted(tracer, a, b)))


def _would_round(integer: Value, real: Value) -> bool:
    """Whether the float's dtype would round an integer that Python or NumPy compares exactly."""
    if is_weak(integer) or is_weak(real):
        is_large = (
            isinstance(integer, Int) and max(map(abs, sym.bounds(integer.dim))) > _MAX_EXACT_INTEGER
        )
        return is_large and is_weak(real)
    dtype = common_dtype(integer)
    return dtype.kind in "iu" and common_dtype(real) == F32 and not np.can_cast(dtype, F32)


def _difference(integer: Tensor, real: Tensor) -> Tensor:
    """A float with the sign of the exact `integer - real`."""
    rounded = integer.astype(real.dtype)
    ties, too_large = equal(rounded, real), real >= float(np.iinfo(integer.dtype).max + 1)
    other = where(ties & ~too_large, real, 0).astype(integer.dtype)
    sign = where(too_large | (integer < other), -1, (integer > other).astype(real.dtype))
    return where(ties, sign, rounded - real)
