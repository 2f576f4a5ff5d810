"""The narrow dtypes, which kernels move, select and cast, but do not compute with.

An element takes one or two whole bytes, as in ml_dtypes, however few bits it has.
"""

from __future__ import annotations

import enum
from dataclasses import dataclass
from typing import Any

import ml_dtypes
import numpy as np


class Specials(enum.Enum):
    """Which codes of a float are not finite numbers."""

    NONE = enum.auto()
    IEEE = enum.auto()
    """The highest exponent holds the infinities and NaN."""
    HIGHEST_IS_NAN = enum.auto()
    NEGATIVE_ZERO_IS_NAN = enum.auto()


@dataclass(frozen=True)
class NarrowFloat:
    name: str
    bits: int
    fraction_bits: int
    bias: int
    specials: Specials

    @property
    def sign_bit(self) -> int:
        return 1 << (self.bits - 1)


@dataclass(frozen=True)
class NarrowInteger:
    name: str
    bits: int
    signed: bool


F16: np.dtype[Any] = np.dtype(np.float16)
BF16: np.dtype[Any] = np.dtype(ml_dtypes.bfloat16)
E8M0: np.dtype[Any] = np.dtype(ml_dtypes.float8_e8m0fnu)
"""A power of two, without a sign or a zero."""

NARROW_FLOATS: dict[np.dtype[Any], NarrowFloat] = {
    np.dtype(type_): NarrowFloat(name, bits, fraction_bits, bias, specials)
    for type_, name, bits, fraction_bits, bias, specials in (
        (F16, "f16", 16, 10, 15, Specials.IEEE),
        (BF16, "bf16", 16, 7, 127, Specials.IEEE),
        (ml_dtypes.float8_e4m3fn, "f8e4m3fn", 8, 3, 7, Specials.HIGHEST_IS_NAN),
        (ml_dtypes.float8_e4m3fnuz, "f8e4m3fnuz", 8, 3, 8, Specials.NEGATIVE_ZERO_IS_NAN),
        (ml_dtypes.float8_e5m2, "f8e5m2", 8, 2, 15, Specials.IEEE),
        (ml_dtypes.float8_e5m2fnuz, "f8e5m2fnuz", 8, 2, 16, Specials.NEGATIVE_ZERO_IS_NAN),
        (E8M0, "f8e8m0", 8, 0, 127, Specials.HIGHEST_IS_NAN),
        (ml_dtypes.float6_e2m3fn, "f6e2m3", 6, 3, 1, Specials.NONE),
        (ml_dtypes.float6_e3m2fn, "f6e3m2", 6, 2, 3, Specials.NONE),
        (ml_dtypes.float4_e2m1fn, "f4e2m1", 4, 1, 1, Specials.NONE),
    )
}
NARROW_INTEGERS: dict[np.dtype[Any], NarrowInteger] = {
    np.dtype(ml_dtypes.int4): NarrowInteger("i4", 4, signed=True),
    np.dtype(ml_dtypes.uint4): NarrowInteger("u4", 4, signed=False),
    np.dtype(ml_dtypes.int2): NarrowInteger("i2", 2, signed=True),
    np.dtype(ml_dtypes.uint2): NarrowInteger("u2", 2, signed=False),
}
NARROW: dict[np.dtype[Any], NarrowFloat | NarrowInteger] = {**NARROW_FLOATS, **NARROW_INTEGERS}


def wide_dtype(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """The dtype to compute in, which holds every value of `dtype`."""
    if dtype in NARROW_INTEGERS:
        return np.dtype(np.int8 if NARROW_INTEGERS[dtype].signed else np.uint8)
    return np.dtype(np.float32) if dtype in NARROW_FLOATS else dtype


def is_float(dtype: np.dtype[Any]) -> bool:
    """NumPy's `kind` is no guide to a narrow dtype."""
    return wide_dtype(dtype).kind == "f"


def bit_width(dtype: np.dtype[Any]) -> int:
    return NARROW[dtype].bits if dtype in NARROW else 8 * dtype.itemsize


def code_dtype(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """The unsigned integer with the same size in memory."""
    return np.dtype(f"u{dtype.itemsize}")


def bit_pattern(number: float, dtype: np.dtype[Any]) -> int:
    return int(np.array(number, dtype).view(code_dtype(dtype)))


def finite_range(dtype: np.dtype[Any]) -> tuple[float, float]:
    """The least and the greatest number."""
    if is_float(dtype):
        floats = ml_dtypes.finfo(dtype)
        return float(floats.min), float(floats.max)
    if dtype.kind == "b":
        return 0, 1
    integers = ml_dtypes.iinfo(dtype)
    return int(integers.min), int(integers.max)
