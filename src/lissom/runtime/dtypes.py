"""Between NumPy's dtypes and the codes that the native core and its files use."""

from functools import cache
from typing import Any

import numpy as np

from lissom import _core
from lissom.errors import Error

_CODES = {name: code for code, name in enumerate(_core.DTYPES)}
BFLOAT16 = _CODES["bfloat16"]


@cache
def from_code(code: int) -> np.dtype[Any]:
    if code == BFLOAT16:
        import ml_dtypes  # slow to import, and few models need it

        dtype: np.dtype[Any] = np.dtype(ml_dtypes.bfloat16)
        return dtype
    return np.dtype(_core.DTYPES[code])


@cache
def to_code(dtype: np.dtype[Any]) -> int:
    if dtype.name not in _CODES:
        raise Error(f"an executable cannot hold the dtype {dtype.name}")
    return _CODES[dtype.name]
