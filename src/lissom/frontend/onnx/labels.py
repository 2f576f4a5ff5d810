"""Attributes that list labels, categories or keys, which are numbers or strings."""

from __future__ import annotations

import numpy as np

from lissom.compiler.graph.types import Array
from lissom.compiler.loop.scalar import F32, I64
from lissom.errors import CompileError
from lissom.frontend.onnx.node import Node
from lissom.frontend.tensors import Tensor
from lissom.frontend.tensors.strings import string_constant
from lissom.frontend.tensors.tensor import constant


def listed(node: Node, name: str) -> Array:
    """An attribute as a vector, which is empty if it is absent. Its name tells its dtype."""
    if "string" in name:
        return node.tracer.glue.intern(node.texts(name))
    if "float" in name:
        return np.array(node.numbers(name), F32)
    return np.array(node.integers(name), I64)


def label_list(node: Node, integers: str) -> list[int] | list[str]:
    """`classlabels_strings`, or else the attribute named `integers`."""
    if not (labels := node.texts("classlabels_strings") or node.integers(integers)):
        raise CompileError(f"it needs 'classlabels_strings' or '{integers}'")
    return labels


def class_labels(node: Node, integers: str) -> Tensor:
    """The same as a vector, from which a classifier takes its result."""
    labels = label_list(node, integers)
    if isinstance(labels[0], str):
        return string_constant(node.tracer, map(str, labels))
    return constant(node.tracer, labels, I64)
