"""Exports arrays through DLPack, including those of bfloat16, which NumPy cannot."""

from typing import Any

import numpy as np

from lissom import _core

CPU_DEVICE = (1, 0)


class CapsuleExporter:
    """Offers a bare capsule by the protocol. NumPy 1 looks for the method on the class."""

    def __init__(self, capsule: object) -> None:
        self._capsule = capsule

    def __dlpack__(self, **options: Any) -> object:
        return self._capsule


def exported(array: np.ndarray[Any, Any], *, copy: bool | None = None, **options: Any) -> Any:
    if copy:  # NumPy takes this argument only from 2.1 on.
        array = array.copy()
    if array.dtype.name != "bfloat16":
        return array.__dlpack__(**options)
    return _core.uint16_as_bfloat16(array.view(np.uint16)).__dlpack__(**options)
