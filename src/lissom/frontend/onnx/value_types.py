"""The types that a model declares for its values."""

from __future__ import annotations

from dataclasses import dataclass

import onnx

from lissom.compiler.loop.scalar import DType
from lissom.errors import UnsupportedError
from lissom.frontend.onnx.weights import element_type


@dataclass(frozen=True)
class ValueType:
    """A tensor or a sequence of them, which may be optional. `tensor` is part of the protobuf.

    With `key_type` it is a map or a sequence of them, and `tensor` is the type of the values.
    """

    tensor: onnx.TypeProto.Tensor
    is_sequence: bool
    is_optional: bool
    key_type: int | None = None

    @classmethod
    def of(cls, type_: onnx.TypeProto) -> ValueType:
        if is_optional := type_.HasField("optional_type"):
            type_ = type_.optional_type.elem_type
        if is_sequence := type_.HasField("sequence_type"):
            type_ = type_.sequence_type.elem_type
        if type_.HasField("map_type") and not is_optional:
            values = cls.of(type_.map_type.value_type)
            if not values.is_tensor:
                raise UnsupportedError("maps of anything but numbers and strings are not supported")
            return cls(values.tensor, is_sequence, False, type_.map_type.key_type)
        if (kind := type_.WhichOneof("value")) not in ("tensor_type", None):
            within = " within a sequence" if is_sequence else " within an optional" * is_optional
            raise UnsupportedError(f"values of {kind.replace('_', ' ')}{within} are not supported")
        return cls(type_.tensor_type, is_sequence, is_optional)

    @property
    def is_tensor(self) -> bool:
        return not (self.is_sequence or self.is_optional) and self.key_type is None

    @property
    def name(self) -> str:
        if self.key_type is not None:
            return map_type_name(self.key_type, self.tensor.elem_type, self.is_sequence)
        return type_name(self.tensor.elem_type, self.is_sequence, self.is_optional)

    @property
    def dtype(self) -> DType:
        return element_type(self.tensor.elem_type)


def type_name(code: int, is_sequence: bool, is_optional: bool) -> str:
    """As ONNX's schemas spell it."""
    name = f"tensor({onnx.TensorProto.DataType.Name(code).lower()})"
    name = f"seq({name})" if is_sequence else name
    return f"optional({name})" if is_optional else name


def map_type_name(keys: int, values: int, is_sequence: bool) -> str:
    key_name = onnx.TensorProto.DataType.Name(keys).lower()
    name = f"map({key_name},{type_name(values, False, False)})"
    return f"seq({name})" if is_sequence else name
