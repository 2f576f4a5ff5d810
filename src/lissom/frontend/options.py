"""Reads the values in `params=` and `shapes=`."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import TypeAlias

import numpy as np

from lissom.compiler.graph.types import Array
from lissom.compiler.loop.narrow import wide_dtype
from lissom.compiler.loop.scalar import F32, F64, DType
from lissom.compiler.sym import MAX_SIZE
from lissom.errors import CompileError, InputError
from lissom.frontend.diagnostics import error_context
from lissom.runtime.inputs import as_array

Size: TypeAlias = int | str | None
"""A number, a name that stands for one size wherever it occurs, or None for any size."""

PLAIN_NAME = re.compile(r"(?!None$)[^\W\d][\w.]*")
_PLACEHOLDERS = (-1, "?", "None", "", None)


def check_names(inputs: Collection[str], params: Iterable[str], shapes: Iterable[str]) -> None:
    for argument, names in (("params", params), ("shapes", shapes)):
        for name in names:
            if name not in inputs:
                raise CompileError(
                    f"{argument} names {name!r}, but the model's inputs are {list(inputs)}"
                )


def parse_shapes(
    shapes: Mapping[str, object], declared: Callable[[str], tuple[Size, ...] | None]
) -> dict[str, tuple[Size, ...]]:
    """Each of the user's `shapes`, checked against the `declared` shape of its input."""
    parsed = {}
    for name, shape in shapes.items():
        with error_context(f"shapes['{name}']"):
            parsed[name] = fitted(_parse_shape(shape), declared(name))
    return parsed


def _parse_shape(shape: object) -> tuple[Size, ...]:
    if isinstance(shape, str) or not isinstance(shape, Sequence | np.ndarray):
        raise CompileError(f"a shape is a sequence of sizes and names, not {shape!r}")
    return tuple(map(_parse_size, shape))


def _parse_size(size: object) -> Size:
    if size in _PLACEHOLDERS:
        return None
    if isinstance(size, int | np.integer) and 0 <= int(size) <= MAX_SIZE:
        return int(size)
    if isinstance(size, str) and PLAIN_NAME.fullmatch(size):
        return size
    raise CompileError(f"{size!r} is neither a size nor a plain name")


def fitted(shape: tuple[Size, ...], declared: tuple[Size, ...] | None) -> tuple[Size, ...]:
    if declared is None:
        return shape
    if len(shape) != len(declared):
        raise CompileError(f"the input has rank {len(declared)}, not {len(shape)}")
    for axis, (size, fixed) in enumerate(zip(shape, declared, strict=True)):
        if isinstance(fixed, int) and size != fixed:
            raise CompileError(f"axis {axis} is fixed at {fixed}, so it cannot be {size!r}")
    return shape


def plain_array(value: object) -> Array:
    """Converts `value` as a call does, so a masked array or a wrapper tensor is refused."""
    try:
        return as_array(value)
    except InputError as error:
        raise CompileError(f"the value {error}") from None


def converted(value: object, dtype: DType) -> Array:
    """A copy of `value` in `dtype`. Only float64 may be rounded."""
    array = plain_array(value)
    if array.dtype == dtype:
        return array.copy(order="C")
    array = array.astype(wide_dtype(array.dtype), copy=False)
    with np.errstate(all="ignore"):
        result = array.astype(dtype, order="C")
        if (array.dtype, dtype) == (F64, F32):
            return result
        # A round trip misses a wrapped sign, and a comparison misses the rounding of an int64.
        if all(np.array_equal(x, array, True) for x in (result, result.astype(array.dtype))):
            return result
    raise CompileError(f"the input takes {dtype}, which would change these {array.dtype} values")
