"""Checks nodes against ONNX's own definitions, so that converters only meet well-formed ones."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import onnx
from onnx import AttributeProto
from onnx.defs import OpSchema

from lissom.compiler.loop.scalar import STRING, DType
from lissom.errors import CompileError, UnsupportedError
from lissom.frontend.onnx.value_types import map_type_name, type_name
from lissom.frontend.onnx.weights import element_code, element_name
from lissom.frontend.tensors import Tensor
from lissom.frontend.tensors.items import Item, element_of, is_sequence
from lissom.frontend.tensors.maps import AnyMaps

_FOREIGN: dict[tuple[str, str], Schema] = {}
_NEED_NUMBERS = ("Col2Im", "GridSample", "Resize", "Upsample")
"""Their schemas allow strings, but they add elements up."""


class Schema:
    """One version of an operator."""

    def __init__(self, schema: OpSchema) -> None:
        self.version: int = schema.since_version
        """The opset in which the operator last changed."""
        self.key: tuple[str, str] = (schema.domain, schema.name)
        self._schema = schema
        self._inputs = list(schema.inputs)
        self._allowed: set[tuple[OpSchema.FormalParameter, DType, bool]] = set()
        """The kinds of input that have passed their check, which is slow."""
        self._attributes = dict(schema.attributes)
        self._defaults = {
            name: attribute.default_value
            for name, attribute in self._attributes.items()
            if attribute.default_value.type != AttributeProto.UNDEFINED
        }

    def input_name(self, index: int) -> str:
        return self._formal(index).name

    def input_like(self, output: int, inputs: Sequence[int]) -> int | None:
        """The first of `inputs` whose dtype an output must have."""
        outputs = self._schema.outputs
        variable = outputs[min(output, len(outputs) - 1)].type_str
        return next((n for n in inputs if self._formal(n).type_str == variable), None)

    def takes(self, attribute: str) -> bool:
        return attribute in self._attributes

    def takes_optional(self, index: int) -> bool:
        return bool(self._inputs) and any("optional" in name for name in self._formal(index).types)

    def check_operands(self, inputs: Sequence[Item | None], outputs: int) -> None:
        """An input that is left out is None. An optional may be given as its content."""
        schema = self._schema
        _check_count("inputs", len(inputs), schema.min_input, schema.max_input)
        _check_count("outputs", outputs, schema.min_output, schema.max_output)
        variables: dict[str, DType] = {}
        for index, x in enumerate(inputs):
            formal = self._formal(index)
            if x is None:
                if formal.option != OpSchema.FormalParameterOption.Optional:
                    raise CompileError(f"its input '{formal.name}' is missing")
                continue
            if isinstance(x, AnyMaps):
                _check_map_type(formal, x)
                continue
            dtype, sequence = element_of(x).dtype, is_sequence(x)
            if dtype == STRING and schema.name in _NEED_NUMBERS:
                raise UnsupportedError("strings are not supported")
            if (formal, dtype, sequence) not in self._allowed:
                _check_type(formal, dtype, sequence)
                self._allowed.add((formal, dtype, sequence))
            if formal.is_homogeneous and variables.setdefault(formal.type_str, dtype) != dtype:
                raise CompileError(
                    f"its input '{formal.name}' is of {element_name(dtype)}, "
                    f"but must match an earlier one of {element_name(variables[formal.type_str])}"
                )

    def check_output(self, index: int, dtype: DType) -> None:
        """For an output whose dtype an attribute chooses."""
        formal, code = self._schema.outputs[index], element_code(dtype)
        if type_name(code, False, False) not in formal.types:
            raise CompileError(f"its output '{formal.name}' cannot be of {element_name(dtype)}")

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

    @property
    def has_body(self) -> bool:
        """Whether the specification defines it by other operators."""
        schema: Any = self._schema
        return bool(schema.has_function or schema.has_context_dependent_function)

    def body(self, node: onnx.NodeProto, types: Sequence[onnx.TypeProto]) -> onnx.FunctionProto:
        """That definition, for `node` with inputs of these `types`."""
        schema: Any = self._schema
        if schema.has_function:
            encoded = schema.get_function_with_opset_version(min(schema.function_opset_versions))
        else:
            encoded = schema.get_context_dependent_function_with_opset_version(
                min(schema.context_dependent_function_opset_versions),
                node.SerializeToString(),
                [type_.SerializeToString() for type_ in types],
            )
        function = onnx.FunctionProto.FromString(encoded)
        if not function.output:
            raise UnsupportedError("these attributes and inputs are not supported")
        return function

    def _formal(self, index: int) -> OpSchema.FormalParameter:
        return self._inputs[min(index, len(self._inputs) - 1)]


def define_schema(schema: OpSchema) -> None:
    """Adds an operator that ONNX does not define. ONNX's global table stays as it is."""
    _FOREIGN[schema.domain, schema.name] = Schema(schema)


@functools.cache
def find_schema(domain: str, op_type: str, opset: int) -> Schema | None:
    """An operator newer than `opset` has its first meaning, as ONNX Runtime's optimiser assumes."""
    for version in range(opset, onnx.defs.onnx_opset_version() + 1):
        if onnx.defs.has(op_type, version, domain):
            return Schema(onnx.defs.get_schema(op_type, version, domain))
    return _FOREIGN.get((domain, op_type))


def declared_type(x: Tensor) -> onnx.TypeProto:
    """The type of `x` as ONNX would state it."""
    shape = [size if isinstance(size, int) else None for size in x.shape]
    return onnx.helper.make_tensor_type_proto(element_code(x.dtype), shape)


def _check_type(formal: OpSchema.FormalParameter, dtype: DType, sequence: bool) -> None:
    code, allowed = element_code(dtype), formal.types
    if all(type_name(code, sequence, flag) not in allowed for flag in (False, True)):
        kind = "a sequence " if sequence else "a tensor " * _only_sequences(allowed)
        raise CompileError(f"its input '{formal.name}' cannot be {kind}of {element_name(dtype)}")


def _check_map_type(formal: OpSchema.FormalParameter, x: AnyMaps) -> None:
    name = map_type_name(element_code(x.key_dtype), element_code(x.dtype), x.is_sequence)
    if name not in formal.types:
        raise CompileError(f"its input '{formal.name}' cannot be a {name}")


def _only_sequences(types: Iterable[str]) -> bool:
    return all(name.startswith("seq") for name in types)


def _check_count(what: str, count: int, least: int, most: int) -> None:
    if not least <= count <= most:
        limit = f"at least {least}" if count < least else f"at most {most}"
        raise CompileError(f"the number of {what} must be {limit}, not {count}")
