"""The narrow dtypes, which kernels move, select and cast, but do not compute with.

An element takes one or two whole bytes, as in ml_dtypes, however few bits it has. That library
takes half a second to import, so nothing here imports it unless a model uses one of its dtypes.
"""

from __future__ import annotations

import enum
import importlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from lissom.runtime.dtypes import from_name, is_extension

_Form = TypeVar("_Form")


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


class _ByDType(Mapping[np.dtype[Any], _Form]):
    """A table whose keys are only made when they are listed, which imports ml_dtypes."""

    def __init__(self, by_name: Mapping[str, _Form]) -> None:
        self._by_name = by_name

    def __contains__(self, dtype: object) -> bool:
        if not isinstance(dtype, np.dtype):
            return False
        return (name := dtype.type.__name__) in self._by_name and dtype == from_name(name)

    def __getitem__(self, dtype: np.dtype[Any]) -> _Form:
        if dtype not in self:
            raise KeyError(dtype)
        return self._by_name[dtype.type.__name__]

    def __iter__(self) -> Iterator[np.dtype[Any]]:
        return map(from_name, self._by_name)

    def __len__(self) -> int:
        return len(self._by_name)


_FLOATS = {
    "float16": NarrowFloat("f16", 16, 10, 15, Specials.IEEE),
    "bfloat16": NarrowFloat("bf16", 16, 7, 127, Specials.IEEE),
    "float8_e4m3fn": NarrowFloat("f8e4m3fn", 8, 3, 7, Specials.HIGHEST_IS_NAN),
    "float8_e4m3fnuz": NarrowFloat("f8e4m3fnuz", 8, 3, 8, Specials.NEGATIVE_ZERO_IS_NAN),
    "float8_e5m2": NarrowFloat("f8e5m2", 8, 2, 15, Specials.IEEE),
    "float8_e5m2fnuz": NarrowFloat("f8e5m2fnuz", 8, 2, 16, Specials.NEGATIVE_ZERO_IS_NAN),
    "float8_e8m0fnu": NarrowFloat("f8e8m0", 8, 0, 127, Specials.HIGHEST_IS_NAN),
    "float6_e2m3fn": NarrowFloat("f6e2m3", 6, 3, 1, Specials.NONE),
    "float6_e3m2fn": NarrowFloat("f6e3m2", 6, 2, 3, Specials.NONE),
    "float4_e2m1fn": NarrowFloat("f4e2m1", 4, 1, 1, Specials.NONE),
}
_INTEGERS = {
    "int4": NarrowInteger("i4", 4, signed=True),
    "uint4": NarrowInteger("u4", 4, signed=False),
    "int2": NarrowInteger("i2", 2, signed=True),
    "uint2": NarrowInteger("u2", 2, signed=False),
}
NARROW_FLOATS = _ByDType(_FLOATS)
NARROW_INTEGERS = _ByDType(_INTEGERS)
NARROW = _ByDType[NarrowFloat | NarrowInteger]({**_FLOATS, **_INTEGERS})
F16: np.dtype[Any] = np.dtype(np.float16)


def bf16() -> np.dtype[Any]:
    return from_name("bfloat16")


def is_bf16(dtype: np.dtype[Any]) -> bool:
    return dtype.type.__name__ == "bfloat16"


def is_16_bit_float(dtype: np.dtype[Any]) -> bool:
    return dtype == F16 or is_bf16(dtype)


def e8m0() -> np.dtype[Any]:
    """A power of two, without a sign or a zero."""
    return from_name("float8_e8m0fnu")


def is_e8m0(dtype: np.dtype[Any]) -> bool:
    return dtype.type.__name__ == "float8_e8m0fnu"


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


def number_limits(dtype: np.dtype[Any]) -> Any:
    """The `finfo` or `iinfo` of any dtype but bool."""
    library: Any = importlib.import_module("ml_dtypes") if is_extension(dtype) else np
    return library.finfo(dtype) if is_float(dtype) else library.iinfo(dtype)


def finite_range(dtype: np.dtype[Any]) -> tuple[float, float]:
    """The least and the greatest number."""
    if dtype.kind == "b":
        return 0, 1
    limits, number = number_limits(dtype), float if is_float(dtype) else int
    return number(limits.min), number(limits.max)
