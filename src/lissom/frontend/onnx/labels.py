"""Class labels, which are integers or strings."""

from __future__ import annotations

from lissom.compiler.loop.scalar import I64
from lissom.errors import CompileError
from lissom.frontend.onnx.node import Node
from lissom.frontend.tensors import Tensor
from lissom.frontend.tensors.strings import string_constant
from lissom.frontend.tensors.tensor import constant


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
