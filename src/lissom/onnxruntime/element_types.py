"""ONNX's element types and NumPy's dtypes. The onnx package has them too, but is slow to import."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from lissom.errors import InputError
from lissom.onnxruntime.exceptions import failure, unsupported
from lissom.runtime import dtypes

STRING = 8
_TYPES = {
    # code: (ONNX's name, NumPy's or ml_dtypes' name)
    1: ("float", "float32"),
    2: ("uint8", "uint8"),
    3: ("int8", "int8"),
    4: ("uint16", "uint16"),
    5: ("int16", "int16"),
    6: ("int32", "int32"),
    7: ("int64", "int64"),
    STRING: ("string", "object"),
    9: ("bool", "bool"),
    10: ("float16", "float16"),
    11: ("double", "float64"),
    12: ("uint32", "uint32"),
    13: ("uint64", "uint64"),
    16: ("bfloat16", "bfloat16"),
    17: ("float8e4m3fn", "float8_e4m3fn"),
    18: ("float8e4m3fnuz", "float8_e4m3fnuz"),
    19: ("float8e5m2", "float8_e5m2"),
    20: ("float8e5m2fnuz", "float8_e5m2fnuz"),
    24: ("float8e8m0", "float8_e8m0fnu"),
}
_CODES = {name: code for code, (_, name) in _TYPES.items()}
TENSOR_TYPES = {f"tensor({name})": code for code, (name, _) in _TYPES.items()}
"""The code for each type, as `NodeArg.type` spells it."""


def tensor_type(code: int) -> str:
    return f"tensor({_TYPES[code][0]})"


@functools.cache
def code_of(dtype: np.dtype[Any]) -> int:
    if dtype.kind in "SU":
        return STRING
    if dtype.name not in _CODES:
        raise failure(RuntimeError, f"an OrtValue cannot hold the dtype {dtype}", InputError)
    return _CODES[dtype.name]


def dtype_of(element_type: Any) -> np.dtype[Any]:
    """`element_type` is ONNX's code, or anything that names a dtype to NumPy."""
    if not isinstance(element_type, int):
        try:
            element_type = code_of(np.dtype(element_type))
        except TypeError as error:
            raise failure((RuntimeError, TypeError), str(error), InputError) from None
    if element_type not in _TYPES:
        raise unsupported(
            f"an OrtValue cannot hold ONNX's element type {element_type}: its elements must be "
            "real numbers of whole bytes, booleans or strings"
        )
    return dtype_named(_TYPES[element_type][1])


@functools.cache
def dtype_named(name: str) -> np.dtype[Any]:
    return np.dtype(name) if name in np.sctypeDict else dtypes.from_name(name)
