"""Checks nodes against ONNX's own definitions, so that converters only meet well-formed ones."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence

import onnx
from onnx import AttributeProto
from onnx.defs import OpSchema

from lissom.compiler.loop.scalar import DType
from lissom.errors import CompileError

_FLOAT_NAMES = {"float32": "float", "float64": "double"}


class Schema:
    """One version of an operator."""

    def __init__(self, schema: OpSchema) -> None:
        self.version: int = schema.since_version
        """The opset in which the operator last changed."""
        self._schema = schema
        self._inputs = list(schema.inputs)
        self._attributes = dict(schema.attributes)
        self._defaults = {
            name: attribute.default_value
            for name, attribute in self._attributes.items()
            if attribute.default_value.type != AttributeProto.UNDEFINED
        }

    def input_name(self, index: int) -> str:
        return self._formal(index).name

    def check_operands(self, inputs: Sequence[DType | None], outputs: int) -> None:
        """An input that is left out is None."""
        schema = self._schema
        _check_count("inputs", len(inputs), schema.min_input, schema.max_input)
        _check_count("outputs", outputs, schema.min_output, schema.max_output)
        variables: dict[str, DType] = {}
        for index, dtype in enumerate(inputs):
            formal = self._formal(index)
            if dtype is None:
                if formal.option != OpSchema.FormalParameterOption.Optional:
                    raise CompileError(f"its input '{formal.name}' is missing")
            elif f"tensor({_FLOAT_NAMES.get(dtype.name, dtype.name)})" not in formal.types:
                raise CompileError(f"its input '{formal.name}' cannot be of {dtype}")
            elif formal.is_homogeneous and variables.setdefault(formal.type_str, dtype) != dtype:
                raise CompileError(
                    f"its input '{formal.name}' is of {dtype}, "
                    f"but must match an earlier one of {variables[formal.type_str]}"
                )

    def with_defaults(self, given: Mapping[str, AttributeProto]) -> dict[str, AttributeProto]:
        """All attributes that have a value, once those `given` are found valid."""
        for name, attribute in given.items():
            if name not in self._attributes:
                raise CompileError(f"the operator has no attribute '{name}' in this opset")
            wanted = self._attributes[name].type.value  # type: ignore[attr-defined]
            if attribute.type != wanted:
                kind = AttributeProto.AttributeType.Name(wanted).lower()
                raise CompileError(f"the attribute '{name}' must be of type {kind}")
        for name, formal in self._attributes.items():
            if formal.required and name not in given:
                raise CompileError(f"the attribute '{name}' is missing")
        return {**self._defaults, **given}

    def _formal(self, index: int) -> OpSchema.FormalParameter:
        return self._inputs[min(index, len(self._inputs) - 1)]


@functools.cache
def find_schema(op_type: str, opset: int) -> Schema | None:
    """An operator newer than `opset` has its first meaning, as ONNX Runtime's optimiser assumes."""
    for version in range(opset, onnx.defs.onnx_opset_version() + 1):
        if onnx.defs.has(op_type, version):
            return Schema(onnx.defs.get_schema(op_type, version))
    return None


def _check_count(what: str, count: int, least: int, most: int) -> None:
    if not least <= count <= most:
        limit = f"at least {least}" if count < least else f"at most {most}"
        raise CompileError(f"the number of {what} must be {limit}, not {count}")
