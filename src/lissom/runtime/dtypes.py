"""Converts between NumPy's dtypes and the codes that the native core and its files use."""

from functools import cache
from typing import Any

import numpy as np

from lissom import _core
from lissom.errors import Error

_CODES = {name: code for code, name in enumerate(_core.DTYPES)}
BFLOAT16 = _CODES["bfloat16"]


def _is_builtin(name: str) -> bool:
    return name == "bool" or hasattr(np, name)  # NumPy 1 has no `np.bool`


@cache
def from_code(code: int) -> np.dtype[Any]:
    return from_name(_core.DTYPES[code])


@cache
def from_name(name: str) -> np.dtype[Any]:
    if _is_builtin(name):
        return np.dtype(name)
    import ml_dtypes  # slow to import, and few models need it

    dtype: np.dtype[Any] = np.dtype(getattr(ml_dtypes, name))
    return dtype


@cache
def is_extension(dtype: np.dtype[Any]) -> bool:
    """Whether it is a dtype that ml_dtypes adds to NumPy, such as bfloat16."""
    return dtype.name in _CODES and not _is_builtin(dtype.name)


@cache
def to_code(dtype: np.dtype[Any]) -> int:
    if dtype.name not in _CODES:
        raise Error(f"an executable cannot hold the dtype {dtype.name}")
    return _CODES[dtype.name]
