"""Converts between NumPy's dtypes and the codes that the native core and its files use."""

from functools import cache
from typing import Any, TypeAlias

import numpy as np

from lissom import _core
from lissom.errors import Error

_Array: TypeAlias = np.ndarray[Any, np.dtype[Any]]

_CODES = {name: code for code, name in enumerate(_core.DTYPES)}
BFLOAT16 = _CODES["bfloat16"]


@cache
def from_code(code: int) -> np.dtype[Any]:
    name = _core.DTYPES[code]
    if hasattr(np, name):
        return np.dtype(name)
    import ml_dtypes  # slow to import, and few models need it

    dtype: np.dtype[Any] = np.dtype(getattr(ml_dtypes, name))
    return dtype


@cache
def is_extension(dtype: np.dtype[Any]) -> bool:
    """Whether it is a dtype that ml_dtypes adds to NumPy, such as bfloat16."""
    return dtype.name in _CODES and not hasattr(np, dtype.name)


def rounded_once(array: _Array, dtype: np.dtype[Any]) -> _Array:
    """`array.astype(dtype)`, which before ml_dtypes 0.7 rounds to float32 on the way.

    So this first rounds to odd, which keeps an inexact number away from every tie.
    """
    is_wide = array.dtype.kind in "fiu" and array.dtype.itemsize >= 4 and array.dtype != np.float32
    if not (is_wide and is_extension(dtype) and "float" in dtype.name):
        return array.astype(dtype, order="C")
    if array.dtype.kind != "f" and array.dtype.itemsize == 8:
        odd = (array >> 11 | ((array & 0x7FF) != 0)) << 11
        array = np.where(np.abs(array.astype(np.float64)) < 2**53, array, odd)
    with np.errstate(all="ignore"):
        single = array.astype(np.float32)
        is_outward = np.abs(single) > np.abs(array.astype(np.float64))
        bits = (single.view(np.uint32) - is_outward) | (single != array)
        return np.asarray(bits).view(np.float32).astype(dtype, order="C")


@cache
def to_code(dtype: np.dtype[Any]) -> int:
    if dtype.name not in _CODES:
        raise Error(f"an executable cannot hold the dtype {dtype.name}")
    return _CODES[dtype.name]
