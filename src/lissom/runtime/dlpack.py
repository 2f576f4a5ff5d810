"""Exports arrays through DLPack, including those of bfloat16, which NumPy cannot."""

from typing import Any

import numpy as np

from lissom import _core

CPU_DEVICE = (1, 0)


def exported(array: np.ndarray[Any, Any], *, copy: bool | None = None, **options: Any) -> Any:
    if array.dtype.name != "bfloat16":
        return (
            array.__dlpack__(**options) if copy is None else array.__dlpack__(copy=copy, **options)
        )
    bits = (array.copy() if copy else array).view(np.uint16)
    return _core.uint16_as_bfloat16(bits).__dlpack__(**options)
