"""Which inputs a model takes, and whether a feed fits them."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TypeAlias

import onnx

from lissom.compiler.graph.types import Array
from lissom.errors import InputError
from lissom.frontend.diagnostics import error_context
from lissom.frontend.onnx.graphs import initializers
from lissom.frontend.onnx.value_types import ValueType
from lissom.frontend.options import Size
from lissom.runtime import dtypes
from lissom.runtime.inputs import convert_input

OnnxValue: TypeAlias = Array | list[Array] | None
"""A tensor, a sequence, or an empty optional."""

_FIRST_IR_WITH_DEFAULTS = 4
"""In earlier versions every initializer is listed as an input, and none can be overridden."""


def declared_shape(tensor: onnx.TypeProto.Tensor) -> list[Size]:
    """Empty for a scalar and for an unknown rank, which ONNX Runtime does not tell apart."""
    return [
        dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else dim.dim_param or None
        for dim in tensor.shape.dim
    ]


def arrays_in(value: OnnxValue) -> list[Array]:
    return value if isinstance(value, list) else [] if value is None else [value]


class DeclaredInputs:
    def __init__(self, model: onnx.ModelProto) -> None:
        stored = initializers(model.graph)
        self.types: dict[str, ValueType] = {}
        for info in model.graph.input:
            with error_context(f"input '{info.name}'"):
                self.types[info.name] = ValueType.of(info.type)
        self.shapes = {name: declared_shape(type_.tensor) for name, type_ in self.types.items()}
        self.required = [name for name in self.types if name not in stored]
        """The inputs without a default. An optional that a feed leaves out is empty."""
        has_defaults = model.ir_version >= _FIRST_IR_WITH_DEFAULTS
        self.overridable = [name for name in self.types if name in stored and has_defaults]
        self._accepted = {*self.required, *self.overridable}

    def values(self, feed: Mapping[str, object]) -> dict[str, OnnxValue]:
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

    def shape_mismatch(self, name: str, array: Array) -> str | None:
        """Says how `array` differs from the shape that is declared for `name`."""
        shape = self.shapes[name]
        if array.ndim != len(shape):
            return f"has rank {array.ndim}, but must have {len(shape)}"
        for axis, (size, fixed) in enumerate(zip(array.shape, shape, strict=True)):
            if isinstance(fixed, int) and size != fixed:
                return f"has {size} on axis {axis}, but must have {fixed}"
        return None

    def _value(self, name: str, value: object) -> OnnxValue:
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
        with error_context(f"input '{name}'"):
            dtype = self.types[name].dtype
        try:
            return convert_input(value, dtypes.to_code(dtype)).view(dtype)
        except InputError as error:
            raise InputError(f"input '{name}'{path} {error}") from None
