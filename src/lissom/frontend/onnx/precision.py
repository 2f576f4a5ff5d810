"""Keeps narrow dtypes from converters: an operator computes wide, and its results are rounded."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

from lissom.compiler.loop.narrow import NARROW, wide_dtype
from lissom.compiler.loop.scalar import DType
from lissom.frontend.onnx.node import Node
from lissom.frontend.tensors import Tensor

MOVERS = frozenset(
    {
        *("Compress", "Concat", "DepthToSpace", "Expand", "Flatten", "Gather", "GatherElements"),
        *("GatherND", "Identity", "Pad", "Reshape", "ReverseSequence", "Shape", "Size", "Slice"),
        *("SpaceToDepth", "Split", "Squeeze", "Tile", "Transpose", "Unsqueeze", "Where"),
        *("If", "Loop", "Scan", "Optional", "OptionalGetElement", "OptionalHasElement"),
        *("SequenceConstruct", "SequenceInsert", "SequenceMap", "SplitToSequence"),
    }
)
"""The standard operators that only pass elements on, which is cheaper while they are narrow."""


def computed_wide(converter: Callable[[Node], Any], node: Node) -> Any:
    """The results of `converter`, which sees no narrow tensor among the operands."""
    narrow = {
        index: x
        for index, x in enumerate(node.operands)
        if isinstance(x, Tensor) and x.dtype in NARROW
    }
    if not narrow:
        return converter(node)
    operands = [narrow[n].widened() if n in narrow else x for n, x in enumerate(node.operands)]
    results = converter(dataclasses.replace(node, operands=operands))
    results = results if isinstance(results, Sequence) else [results]
    return [_rounded(x, _output_dtype(node, index)) for index, x in enumerate(results)]


def _rounded(x: object, dtype: DType | None) -> object:
    if isinstance(x, Tensor) and dtype is not None and x.dtype == wide_dtype(dtype):
        return x.astype(dtype)
    return x


def _output_dtype(node: Node, index: int) -> DType | None:
    """That of the input with which the schema ties an output, if there is one."""
    tensors = {n: x for n, x in enumerate(node.operands) if isinstance(x, Tensor)}
    position = node.schema.input_like(index, list(tensors))
    if node.schema.takes("dtype") and not node.has("dtype"):
        position = 0  # As in EyeLike and its kin.
    return None if position is None else tensors[position].dtype
