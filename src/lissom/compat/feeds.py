"""Which inputs a model takes, and whether a feed fits them."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TypeAlias

import onnx

from lissom.compiler.graph.types import Array
from lissom.errors import InputError
from lissom.frontend.onnx.ordering import initializers
from lissom.frontend.onnx.scope import blamed_on
from lissom.frontend.onnx.weights import element_type
from lissom.runtime import dtypes
from lissom.runtime.inputs import convert_input

Size: TypeAlias = int | str | None

_FIRST_IR_WITH_DEFAULTS = 4
"""Before it, every initializer had to be listed as an input, so the listing means nothing."""


def declared_shape(type_: onnx.TypeProto) -> list[Size]:
    """Empty for a scalar and for an unknown rank, which ONNX Runtime does not tell apart."""
    return [
        dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else dim.dim_param or None
        for dim in type_.tensor_type.shape.dim
    ]


class Inputs:
    def __init__(self, model: onnx.ModelProto) -> None:
        stored = initializers(model.graph)
        self.types = {info.name: info.type for info in model.graph.input}
        self.shapes = {name: declared_shape(type_) for name, type_ in self.types.items()}
        self.required = [name for name in self.types if name not in stored]
        has_defaults = model.ir_version >= _FIRST_IR_WITH_DEFAULTS
        self.overridable = [name for name in self.types if name in stored and has_defaults]
        self._accepted = {*self.required, *self.overridable}

    def arrays(self, feed: Mapping[str, object]) -> dict[str, Array]:
        """`feed` in the model's order and dtypes. A value of None counts as left out."""
        for name in feed:
            if name not in self._accepted:
                raise InputError(f"the model has no input {name!r}: it takes {self.required}")
        if missing := [name for name in self.required if feed.get(name) is None]:
            raise InputError(f"the feed lacks the input {' and '.join(map(repr, missing))}")
        return {
            name: self._array(name, feed[name]) for name in self.types if feed.get(name) is not None
        }

    def _array(self, name: str, value: object) -> Array:
        with blamed_on(f"input '{name}'"):
            dtype = element_type(self.types[name].tensor_type.elem_type)
        try:
            array = convert_input(value, dtypes.to_code(dtype)).view(dtype)
        except InputError as error:
            raise InputError(f"input '{name}' {error}") from None
        shape = self.shapes[name]
        if shape and array.ndim != len(shape):
            raise InputError(f"input '{name}' has rank {array.ndim}, but must have {len(shape)}")
        for axis, (size, fixed) in enumerate(zip(array.shape, shape, strict=False)):
            if isinstance(fixed, int) and size != fixed:
                raise InputError(f"input '{name}' has {size} on axis {axis}, but must have {fixed}")
        return array
