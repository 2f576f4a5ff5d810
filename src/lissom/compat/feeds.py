"""Which inputs a model takes, and whether a feed fits them."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TypeAlias

import onnx

from lissom.compiler.graph.types import Array
from lissom.errors import InputError
from lissom.frontend.failures import blamed_on
from lissom.frontend.onnx.ordering import initializers
from lissom.frontend.onnx.value_types import ValueType
from lissom.runtime import dtypes
from lissom.runtime.inputs import convert_input

Size: TypeAlias = int | str | None
Fed: TypeAlias = Array | list[Array] | None
"""A tensor, a sequence, or an empty optional."""

_FIRST_IR_WITH_DEFAULTS = 4
"""Before it, every initializer had to be listed as an input, so the listing means nothing."""


def declared_shape(tensor: onnx.TypeProto.Tensor) -> list[Size]:
    """Empty for a scalar and for an unknown rank, which ONNX Runtime does not tell apart."""
    return [
        dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else dim.dim_param or None
        for dim in tensor.shape.dim
    ]


def arrays_in(value: Fed) -> list[Array]:
    return value if isinstance(value, list) else [] if value is None else [value]


class Inputs:
    def __init__(self, model: onnx.ModelProto) -> None:
        stored = initializers(model.graph)
        self.types: dict[str, ValueType] = {}
        for info in model.graph.input:
            with blamed_on(f"input '{info.name}'"):
                self.types[info.name] = ValueType.of(info.type)
        self.shapes = {name: declared_shape(type_.tensor) for name, type_ in self.types.items()}
        self.required = [name for name in self.types if name not in stored]
        """Those without a default. An optional that a feed leaves out is empty."""
        has_defaults = model.ir_version >= _FIRST_IR_WITH_DEFAULTS
        self.overridable = [name for name in self.types if name in stored and has_defaults]
        self._accepted = {*self.required, *self.overridable}

    def values(self, feed: Mapping[str, object]) -> dict[str, Fed]:
        """`feed` in the model's order and dtypes. A value of None counts as left out."""
        for name in feed:
            if name not in self._accepted:
                raise InputError(f"the model has no input {name!r}: it takes {self.required}")
        absent = [name for name in self.required if feed.get(name) is None]
        if missing := [name for name in absent if not self.types[name].is_optional]:
            raise InputError(f"the feed lacks the input {' and '.join(map(repr, missing))}")
        return {
            name: None if name in absent else self._value(name, feed[name])
            for name in self.types
            if name in absent or feed.get(name) is not None
        }

    def misfit(self, name: str, array: Array) -> str | None:
        """How `array` departs from the shape that is declared for `name`."""
        shape = self.shapes[name]
        if array.ndim != len(shape):
            return f"has rank {array.ndim}, but must have {len(shape)}"
        for axis, (size, fixed) in enumerate(zip(array.shape, shape, strict=True)):
            if isinstance(fixed, int) and size != fixed:
                return f"has {size} on axis {axis}, but must have {fixed}"
        return None

    def _value(self, name: str, value: object) -> Fed:
        if not self.types[name].is_sequence:
            array = self._array(name, value, "")
            if self.shapes[name] and (fault := self.misfit(name, array)):
                raise InputError(f"input '{name}' {fault}")
            return array
        if not isinstance(value, list | tuple):
            raise InputError(f"input '{name}' must be a list of arrays, not {type(value).__name__}")
        # As in ONNX Runtime, the shape that is declared for a sequence's tensors is only a hint.
        return [self._array(name, x, f"[{index}]") for index, x in enumerate(value)]

    def _array(self, name: str, value: object, path: str) -> Array:
        with blamed_on(f"input '{name}'"):
            dtype = self.types[name].dtype
        try:
            return convert_input(value, dtypes.to_code(dtype)).view(dtype)
        except InputError as error:
            raise InputError(f"input '{name}'{path} {error}") from None
