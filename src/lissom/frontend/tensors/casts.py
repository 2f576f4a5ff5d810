"""The casts that `Tensor.astype` does not cover."""

from __future__ import annotations

import enum
import math

from lissom.compiler.loop.narrow import e8m0, finite_range
from lissom.compiler.loop.scalar import BOOL, F32, F64, I64, U8, DType
from lissom.compiler.ops import Reinterpret
from lissom.frontend.tensors.arithmetic import clip, where
from lissom.frontend.tensors.tensor import Tensor


class Rounding(enum.Enum):
    """How a number becomes a power of two. Each value is added to the fraction of an f64."""

    UP = 2**52 - 1
    NEAREST = 2**51
    """Ties go up."""
    DOWN = 0


def reinterpret(x: Tensor, dtype: DType) -> Tensor:
    """The same bits as another dtype. Any byte but 0 is True."""
    if x.dtype == dtype:
        return x
    if x.dtype == BOOL:
        return reinterpret(x.astype(U8), dtype)
    return reinterpret(x, U8).astype(BOOL) if dtype == BOOL else x.apply(Reinterpret(dtype))


def saturated(x: Tensor, dtype: DType) -> Tensor:
    """`x` as a float of 8 bits or fewer, whose largest magnitude stands in for larger ones."""
    return clip(x if x.dtype == F64 else x.astype(F32), *finite_range(dtype)).astype(dtype)


def power_of_two(x: Tensor, rounding: Rounding, *, saturate: bool) -> Tensor:
    """The magnitude of `x` as e8m0. Unless it saturates, what is out of range becomes NaN."""
    low, high = finite_range(e8m0())
    size = abs(x.astype(F64))
    if saturate:
        size = clip(size, low, high)
    rounded = reinterpret(reinterpret(size, I64) + rounding.value, F64)
    return where((size >= low) & (size <= high), rounded, math.nan).astype(e8m0())
