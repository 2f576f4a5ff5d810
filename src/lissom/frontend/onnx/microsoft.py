"""Declares ONNX Runtime's own operators, which ONNX has no schemas for."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import TypeAlias

import onnx
from onnx.defs import OpSchema

from lissom.compiler import sym
from lissom.compiler.loop.scalar import I64, Fn
from lissom.errors import UnsupportedError
from lissom.frontend.onnx.node import Node
from lissom.frontend.onnx.registry import Converter, converts
from lissom.frontend.onnx.schema import define_schema
from lissom.frontend.tensors import Tensor
from lissom.frontend.tensors.indexing import take
from lissom.frontend.tensors.reductions import reduce
from lissom.frontend.tensors.shaping import ravel
from lissom.frontend.tensors.sizes import read_elements

Kind = OpSchema.AttrType
Attributes: TypeAlias = Mapping[str, int | float | str | OpSchema.AttrType]
"""Each attribute's default, or its kind if it has none."""

_FLOATS = ["float", "float16", "bfloat16", "double"]
_TYPES = {
    "T": _FLOATS,
    "U": _FLOATS,
    "f32": ["float"],
    "code": ["int4", "uint4", "int8", "uint8", "int16", "uint16", "int32"],
    "byte": ["int8", "uint8"],
    "table": ["int4", "uint4", "uint8"],
    "weight": ["int8", "uint8"],
    "offset": [*_FLOATS, "uint8"],
    "triple": ["int8", "uint8", "float"],
    "bool": ["bool"],
    "u8": ["uint8"],
    "i32": ["int32"],
    "i64": ["int64"],
    "index": ["int32", "int64"],
    "string": ["string"],
    "hashable": ["string", "float", "double", "int32", "uint32", "int64", "uint64"],
    "hash": ["int32", "uint32"],
    "any": [*_FLOATS, "bool", *(f"{u}int{bits}" for u in ("", "u") for bits in (8, 16, 32, 64))],
}


def converts_microsoft(
    op_type: str,
    inputs: str,
    outputs: str = "Y",
    attributes: Attributes | None = None,
    *,
    required: tuple[str, ...] = (),
    domain: str = "com.microsoft",
    narrow: bool = False,
) -> Callable[[Converter], Converter]:
    """Defines an operator and registers its converter. `required` names integer attributes.

    An operand is written `name`, `name:type` if its type is not T, and with `?` if it is optional.
    A last one with `*` stands for any number, each of any dtype that its type allows.
    """
    formals = [OpSchema.Attribute(name, Kind.INT, required=True) for name in required]
    for name, value in (attributes or {}).items():
        if isinstance(value, Kind):
            formals.append(OpSchema.Attribute(name, value, required=False))
        else:
            formals.append(OpSchema.Attribute(name, onnx.helper.make_attribute(name, value)))
    constraints = [(name, [f"tensor({t})" for t in types], "") for name, types in _TYPES.items()]
    define_schema(
        OpSchema(
            op_type,
            domain,
            1,
            inputs=list(map(_operand, inputs.split())),
            outputs=list(map(_operand, outputs.split())),
            type_constraints=constraints,
            attributes=formals,
        )
    )
    return converts(op_type, domain, narrow=narrow)


def refuse_inputs(node: Node, *indices: int) -> None:
    for index in indices:
        if node.optional(index) is not None:
            raise UnsupportedError(f"the input '{node.schema.input_name(index)}' is not supported")


def refuse_attributes(node: Node, supported: Mapping[str, int]) -> None:
    for name, value in supported.items():
        if (given := node.integer(name)) != value:
            raise UnsupportedError(f"{name}={given} is not supported, only {value}")


def require_nonnegative(numbers: Tensor) -> None:
    """Tokens and positions never count from the end."""
    [lowest] = read_elements(reduce(Fn.MIN, ravel(numbers).astype(I64), [0]))
    numbers.tracer.require(sym.at_least(lowest, 0), "index {0} is out of range", lowest)


def look_up(table: Tensor, numbers: Tensor) -> Tensor:
    require_nonnegative(numbers)
    return take(table, numbers, 0)


def _operand(text: str) -> OpSchema.FormalParameter:
    name, _, type_ = text.rstrip("?*").partition(":")
    options = OpSchema.FormalParameterOption
    option = {"?": options.Optional, "*": options.Variadic}.get(text[-1], options.Single)
    return OpSchema.FormalParameter(
        name, type_ or "T", param_option=option, is_homogeneous=option != options.Variadic
    )
