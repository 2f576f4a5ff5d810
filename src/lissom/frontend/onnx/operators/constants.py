"""Operators that make a tensor from attributes, sizes or a few numbers."""

from __future__ import annotations

import numpy as np

from lissom.compiler.loop.scalar import F32, I64
from lissom.errors import CompileError
from lissom.frontend.onnx.node import Node
from lissom.frontend.onnx.registry import converts
from lissom.frontend.tensors import Tensor
from lissom.frontend.tensors.creation import arange, full
from lissom.frontend.tensors.shaping import view
from lissom.frontend.tensors.sizes import size_scalar, size_vector
from lissom.frontend.tensors.strings import string_constant
from lissom.frontend.tensors.tensor import constant


@converts("Constant")
def _constant(node: Node) -> Tensor:
    match list(node.attributes):
        case ["value" | "sparse_value" as name]:
            return constant(node.tracer, node.array(name))
        case ["value_int" as name]:
            return constant(node.tracer, node.integer(name), I64)
        case ["value_ints" as name]:
            return constant(node.tracer, node.integers(name), I64)
        case ["value_float" as name]:
            return constant(node.tracer, node.number(name), F32)
        case ["value_floats" as name]:
            return constant(node.tracer, node.numbers(name), F32)
        case ["value_string" as name]:
            return view(string_constant(node.tracer, [node.text(name)]), ())
        case ["value_strings" as name]:
            return string_constant(node.tracer, node.texts(name))
    raise CompileError(f"it needs exactly one value, not {list(node.attributes)}")


@converts("ConstantOfShape")
def _constant_of_shape(node: Node) -> Tensor:
    value = node.array("value") if node.has("value") else np.zeros((), F32)
    if value.size != 1:
        raise CompileError(f"the attribute 'value' must have one element, not {value.size}")
    return full(node.sizes(0), constant(node.tracer, value.reshape(())))


# The attribute `stash_type` asks for float32, in which 16-bit floats are computed anyway.
@converts("Range")
def _range(node: Node) -> Tensor:
    return arange(node.scalar(0), node.scalar(1), node.scalar(2))


@converts("Shape")
def _shape(node: Node) -> Tensor:
    x = node.input()
    return size_vector(node.tracer, x.shape[node.integer("start", 0) : node.integer("end", x.rank)])


@converts("Size")
def _size(node: Node) -> Tensor:
    return size_scalar(node.tracer, node.input().type.size)
