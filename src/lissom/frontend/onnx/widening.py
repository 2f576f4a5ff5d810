"""Widens narrow operands before a converter sees them, and rounds its results.

A float16 or bfloat16 result also keeps its float32 numbers for the next operator, as in ONNX
Runtime. So it is only rounded where it leaves the graph, or where the model casts to that dtype.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from lissom.compiler.graph.op import Op
from lissom.compiler.loop.narrow import NARROW, is_16_bit_float, wide_dtype
from lissom.compiler.loop.scalar import DType
from lissom.compiler.ops import Reshape
from lissom.frontend.onnx.node import Node
from lissom.frontend.tensors import Tensor

DATA_MOVEMENT = frozenset(
    {
        *("Compress", "Concat", "DepthToSpace", "Expand", "Flatten", "Gather", "GatherElements"),
        *("GatherND", "Identity", "Pad", "Reshape", "ReverseSequence", "Shape", "Size", "Slice"),
        *("SpaceToDepth", "Split", "Squeeze", "Tile", "Transpose", "Unsqueeze", "Where"),
    }
)
"""The standard operators that only move elements, which is cheaper in the narrow dtype."""
CONTAINERS = frozenset(
    {
        *("If", "Loop", "Scan", "Optional", "OptionalGetElement", "OptionalHasElement"),
        *("SequenceConstruct", "SequenceInsert", "SequenceMap", "SplitToSequence"),
    }
)
"""The operators that pass tensors to a subgraph or a container, in their declared dtype."""


@dataclass(frozen=True, eq=False)
class Rounded(Tensor):
    """A 16-bit result. Whatever converts it to another dtype starts from `unrounded`."""

    unrounded: Tensor

    def astype(self, dtype: DType) -> Tensor:
        return self if dtype == self.dtype else self.unrounded.astype(dtype)

    def apply(self, op: Op, *others: Tensor) -> Tensor:
        if isinstance(op, Reshape):
            return rounded(self.unrounded.apply(op), self.dtype)
        return super().apply(op, *others)


@dataclass(frozen=True, eq=False)
class _Widened(Tensor):
    narrow: Tensor


def as_stored(x: Tensor) -> Tensor:
    """An operand in the dtype that it has in memory, so that an update need not convert it all."""
    return x.narrow if isinstance(x, _Widened) else x


def _widened(x: Tensor) -> Tensor:
    return x.widened() if isinstance(x, Rounded) else _Widened(x.tracer, x.widened().value, x)


def rounded(x: Tensor, dtype: DType) -> Tensor:
    """An operator's result `x` in the `dtype` that the model gives it."""
    result = x.astype(dtype)
    if is_16_bit_float(dtype) and x.dtype == wide_dtype(dtype):
        return Rounded(x.tracer, result.value, x)
    return result


def convert_widened(converter: Callable[[Node], Any], node: Node) -> Any:
    """The results of `converter`, which sees no narrow tensor among the operands."""
    narrow = {
        index: x
        for index, x in enumerate(node.operands)
        if isinstance(x, Tensor) and x.dtype in NARROW
    }
    if not narrow:
        return converter(node)
    operands = [_widened(narrow[n]) if n in narrow else x for n, x in enumerate(node.operands)]
    results = converter(dataclasses.replace(node, operands=operands))
    results = results if isinstance(results, Sequence) else [results]
    return [_as_declared(x, _output_dtype(node, index)) for index, x in enumerate(results)]


def convert_movement(converter: Callable[[Node], Any], node: Node) -> Any:
    """Converts a data movement. It is widened only to pass unrounded numbers on to other nodes.

    A Concat whose result leaves the graph stays narrow, so that a cache still grows in place.
    """
    is_cache = (
        node.schema.key == ("", "Concat") and node.output_names[0] in node.scope.graph_outputs
    )
    if not is_cache and any(isinstance(x, Rounded) for x in node.operands):
        return convert_widened(converter, node)
    return converter(node)


def _as_declared(x: object, dtype: DType | None) -> object:
    if isinstance(x, Tensor) and dtype is not None and x.dtype == wide_dtype(dtype):
        return rounded(x, dtype)
    return x


def _output_dtype(node: Node, index: int) -> DType | None:
    """The dtype of the input that shares a type variable with this output, if there is one."""
    tensors = {n: x for n, x in enumerate(node.operands) if isinstance(x, Tensor)}
    position = node.schema.input_like(index, list(tensors))
    if node.schema.takes("dtype") and not node.has("dtype"):
        position = 0  # As in EyeLike and RandomNormalLike.
    return None if position is None else tensors[position].dtype
