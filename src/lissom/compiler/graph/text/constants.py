"""The text of numbers and constants, exact to the bit."""

from __future__ import annotations

import base64
import math
import struct

import numpy as np

from lissom.compiler.graph.structure import Data
from lissom.compiler.graph.types import concrete
from lissom.compiler.loop.narrow import is_float, wide_dtype

_MAX_INLINE = 16
_PLAIN_NANS = {0x7FF8 << 48: "nan", 0xFFF8 << 48: "-nan"}


def float_text(number: float) -> str:
    if not math.isnan(number):
        return repr(number)
    [bits] = struct.unpack("<Q", struct.pack("<d", number))
    return _PLAIN_NANS.get(bits, f"nan({bits:#x})")


class ConstantTable:
    """Small constants are literals. The others are named, and defined at the end of the file."""

    def __init__(self) -> None:
        self._names: dict[Data, str] = {}

    def text(self, data: Data) -> str:
        return _literal(data) or self._names.setdefault(data, f"w{len(self._names)}")

    def definitions(self, weights: bool) -> list[str]:
        return [
            f"{name} = data({data.type}, {_encoded(data) if weights or _is_small(data) else '...'})"
            for data, name in self._names.items()
        ]


def _is_small(data: Data) -> bool:
    return math.prod(concrete(data.type.shape)) <= _MAX_INLINE


def _literal(data: Data) -> str | None:
    """None if there are many elements, or if digits would lose a bit, such as a NaN's payload."""
    if not _is_small(data):
        return None
    array = np.ravel(data.read())
    wide = array.astype(wide_dtype(array.dtype))
    numbers = wide.tolist()
    if is_float(array.dtype):
        numbers = [float(np.format_float_scientific(element, unique=True)) for element in wide]
        numbers = np.copysign(numbers, np.where(np.signbit(wide), -1, 1)).tolist()
    if np.array(numbers, array.dtype).tobytes() != array.tobytes():
        return None
    elements = ", ".join(map(float_text if is_float(array.dtype) else repr, numbers))
    return elements if len(numbers) == 1 else f"[{elements}]"


def _encoded(data: Data) -> str:
    return f"'{base64.b64encode(data.read().tobytes()).decode()}'"
