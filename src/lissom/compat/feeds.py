"""Which inputs a model takes, and whether a feed fits them."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping
from typing import Any, TypeAlias

import numpy as np

from lissom.compat.description import Description
from lissom.errors import InputError, UnsupportedError
from lissom.runtime import dtypes
from lissom.runtime.inputs import Array, as_array, convert_input
from lissom.runtime.tensor import Tensor
from lissom.runtime.text.strings import as_strings

OnnxValue: TypeAlias = Array | list[Array] | None
"""A tensor, a sequence, or an empty optional. Maps are passed on as they are."""


def arrays_in(value: OnnxValue) -> list[Array]:
    return value if isinstance(value, list) else [] if value is None else [value]


def plain_result(result: object) -> Any:
    if isinstance(result, Tensor):
        return result.numpy()
    # A long list of dicts needs no second pass.
    if isinstance(result, list) and result and not isinstance(result[0], dict):
        return [*map(plain_result, result)]
    return result


def plain_results(result: object) -> list[Any]:
    """`result` is what a call gives: a tuple of several outputs, or the only one."""
    # A small model's whole call takes microseconds, of which `map` would be a tenth.
    results = []
    for x in result if type(result) is tuple else (result,):
        results.append(x.numpy() if type(x) is Tensor else plain_result(x))  # noqa: PERF401
    return results


def _cast_list(value: object, code: int) -> object:
    """As in ONNX Runtime, the numbers of a list are truncated to integers or taken as truths.

    Floats may also be given as text, and NaN as None, as they come from a form or from JSON.
    """
    if not isinstance(value, list):
        return value
    if (dtype := dtypes.from_code(code)).type in (np.float16, np.float32, np.float64):
        # The usual conversion reports what is wrong with any other list.
        with contextlib.suppress(OverflowError, RuntimeError, TypeError, ValueError):
            if np.asarray(value).dtype.kind in "OU":
                return np.array(value, dtype)
    elif dtype.kind in "biu":
        numbers = as_array(value)
        if dtype.kind == "b":
            return numbers.astype(dtype)
        if numbers.dtype.kind == "f" and (numbers != (whole := np.trunc(numbers))).any():
            return whole
    return value


class DeclaredInputs:
    def __init__(self, description: Description) -> None:
        self.types, self.required = description.inputs, description.required
        self.shapes = {name: declared.shape for name, declared in self.types.items()}
        self._accepted = {*self.required, *description.overridable}

    def values(self, feed: Mapping[str, object]) -> dict[str, OnnxValue]:
        """`feed` in the model's order and dtypes. A value of None counts as left out."""
        for name, value in feed.items():
            if name not in self._accepted and value is not None:
                raise InputError(f"the model has no input {name!r}: it takes {self.required}")
        absent = [name for name in self.required if feed.get(name) is None]
        if missing := [name for name in absent if not self.types[name].is_optional]:
            raise InputError(f"the feed lacks the input {' and '.join(map(repr, missing))}")
        return {
            name: None if name in absent else self._value(name, feed[name])
            for name in self.types
            if name in absent or feed.get(name) is not None
        }

    def shape_mismatch(self, name: str, array: Array) -> str | None:
        """Says how `array` differs from the shape that is declared for `name`."""
        shape = self.shapes[name]
        if array.ndim != len(shape):
            return f"has rank {array.ndim}, but must have {len(shape)}"
        for axis, (size, fixed) in enumerate(zip(array.shape, shape, strict=True)):
            if isinstance(fixed, int) and size != fixed:
                return f"has {size} on axis {axis}, but must have {fixed}"
        return None

    def _value(self, name: str, value: Any) -> OnnxValue:
        if self.types[name].is_map:
            return value  # type: ignore[no-any-return]  # No variant depends on it.
        if not self.types[name].is_sequence:
            array = self._array(name, value, "")
            if self.shapes[name] and (fault := self.shape_mismatch(name, array)):
                raise InputError(f"input '{name}' {fault}")
            return array
        if not isinstance(value, list | tuple):
            raise InputError(f"input '{name}' must be a list of arrays, not {type(value).__name__}")
        # As in ONNX Runtime, the shape that is declared for a sequence's tensors is only a hint.
        return [self._array(name, x, f"[{index}]") for index, x in enumerate(value)]

    def _array(self, name: str, value: object, path: str) -> Array:
        declared = self.types[name]
        try:
            if declared.holds_strings:
                return as_strings(value)
            if (code := declared.dtype) is None:
                raise UnsupportedError(f"input '{name}': a {declared.type} is not supported")
            return convert_input(_cast_list(value, code), code).view(dtypes.from_code(code))
        except InputError as error:
            raise InputError(f"input '{name}'{path} {error}") from None
