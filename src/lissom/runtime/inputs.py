"""Conversion of the inputs that the native core cannot use as they are."""

from typing import Any, TypeAlias

import numpy as np

from lissom import _core
from lissom.errors import InputError
from lissom.runtime import dtypes
from lissom.runtime.tensor import Tensor

Array: TypeAlias = np.ndarray[Any, Any]

_DLPACK_ERRORS = (BufferError, RuntimeError, TypeError, ValueError)


def convert_input(value: object, dtype_code: int) -> Array:
    """`value` as a dense, aligned array of the parameter's dtype, copied only if it must be.

    Another dtype is converted when no value changes. Rounding is allowed where the caller had no
    real choice of precision: from Python's numbers to any float, and from float64 to float32.

    An InputError says only what is wrong. The native core puts the input's path before that.
    """
    dtype = dtypes.from_code(dtype_code)
    array = as_array(value)
    if array.dtype != dtype:
        is_python_value = type(value) in (bool, int, float, list, tuple)
        if is_python_value and dtype.kind in "iu" and array.dtype.kind == "f":
            array = _exact_integers(value, array, dtype)
        may_round = (is_python_value and _is_float(dtype)) or (
            array.dtype.name == "float64" and dtype == np.float32
        )
        array = _cast(array, dtype, may_round)
    if not (array.flags.c_contiguous and array.flags.aligned):
        array = array.copy(order="C")
    return array.view(f"u{dtype.itemsize}") if dtypes.is_foreign(dtype) else array


def as_array(value: object) -> Array:
    if isinstance(value, Tensor):
        return value.numpy()
    if not isinstance(value, np.ndarray) and hasattr(value, "__dlpack__"):
        return _from_dlpack(value)
    try:
        array = np.asarray(value)
    except (RuntimeError, TypeError, ValueError) as error:
        raise InputError(f"is not an array of numbers: {error}") from error
    if array.dtype.kind not in "biuf" and not dtypes.is_foreign(array.dtype):
        if isinstance(value, np.ndarray):
            raise InputError(f"has dtype {array.dtype}, which no model takes")
        raise InputError(
            "must be an array, a real number within 64 bits or a list of them, "
            f"but is this {type(value).__name__}: {value!r:.60}"
        )
    return array


def _from_dlpack(value: Any) -> Array:
    try:
        return np.from_dlpack(value)
    except _DLPACK_ERRORS as error:
        bits = _core.bfloat16_as_uint16(value)
        if bits is None:
            raise InputError(f"cannot be read through DLPack: {error}") from error
        return np.from_dlpack(bits).view(dtypes.from_code(dtypes.BFLOAT16))


def _exact_integers(value: object, floats: Array, dtype: np.dtype[Any]) -> Array:
    """Undoes the rounding with which NumPy makes floats of a list like `[1, 2**63 + 1]`."""
    try:
        integers = np.asarray(value, dtype)
    except (OverflowError, ValueError):
        return floats
    return integers if np.array_equal(integers.astype(floats.dtype), floats) else floats


def _is_float(dtype: np.dtype[Any]) -> bool:
    return dtype.kind == "f" or (dtypes.is_foreign(dtype) and "float" in dtype.name)


def _cast(array: Array, dtype: np.dtype[Any], may_round: bool) -> Array:
    name = array.dtype.name
    with np.errstate(all="ignore"):
        array = _native(array)
        converted = array.astype(dtype, order="C")
        if may_round:
            return converted
        changed = _changed(array, _native(converted))
    if changed.any():
        raise InputError(
            f"has dtype {name}, but must have {dtype.name}, "
            f"which cannot hold its value {array[changed][0]}"
        )
    return converted


def _native(array: Array) -> Array:
    """The same numbers in a dtype of NumPy's: ml_dtypes cannot cast between all of its own."""
    if not dtypes.is_foreign(array.dtype):
        return array
    return array.astype(np.float32 if _is_float(array.dtype) else np.int8)


def _changed(original: Array, converted: Array) -> Array:
    # Neither comparison is enough alone: a round trip undoes wrap-around, and a direct comparison
    # rounds 64-bit integers to floats.
    changed = (converted != original) | (converted.astype(original.dtype) != original)
    if _is_float(original.dtype) and _is_float(converted.dtype):
        changed &= ~(np.isnan(original) & np.isnan(converted))
    return np.asarray(changed)
