"""Convolution and pooling."""

from __future__ import annotations

import enum
from collections.abc import Sequence

from lissom.compiler.loop.scalar import Fn
from lissom.compiler.ops import Window
from lissom.compiler.sym import MAX_SIZE
from lissom.errors import CompileError
from lissom.frontend.onnx.node import Node
from lissom.frontend.onnx.registry import converts
from lissom.frontend.tensors import ShapeError, Tensor, reductions, windows


class _Padding(enum.Enum):
    NOTSET = enum.auto()
    VALID = enum.auto()
    SAME_UPPER = enum.auto()
    SAME_LOWER = enum.auto()


@converts("Conv")
def _conv(node: Node) -> Tensor:
    x, weights = node.input(0), node.input(1)
    if weights.rank != x.rank:
        raise ShapeError(f"the input {x.type} and the weights {weights.type} differ in rank")
    window = _window(node, windows.filter_taps(weights))
    return windows.conv(x, weights, node.optional(2), window, node.integer("group"))


@converts("MaxPool")
def _max_pool(node: Node) -> Tensor:
    # The attribute `storage_order` only concerns the indices.
    if node.wants(1):
        raise CompileError("the output 'Indices' is not supported")
    return windows.max_pool(node.input(), _window(node), ceil_mode=_rounds_up(node))


@converts("AveragePool")
def _average_pool(node: Node) -> Tensor:
    return windows.average_pool(
        node.input(),
        _window(node),
        ceil_mode=_rounds_up(node),
        count_padding=node.flag("count_include_pad"),
    )


@converts("GlobalAveragePool")
def _global_average_pool(node: Node) -> Tensor:
    return reductions.mean(node.input(), _spatial_axes(node))


@converts("GlobalMaxPool")
def _global_max_pool(node: Node) -> Tensor:
    return reductions.reduce(Fn.MAX, node.input(), _spatial_axes(node))


def _spatial_axes(node: Node) -> range:
    x = node.input()
    if x.rank < 3:
        raise ShapeError(f"the input needs a batch, channels and a spatial axis, but is {x.type}")
    return range(2, x.rank)


def _padding(node: Node) -> _Padding:
    # Some exporters write the default as an empty string.
    return node.choice("auto_pad", {**_Padding.__members__, "": _Padding.NOTSET})


def _rounds_up(node: Node) -> bool:
    """With `auto_pad`, the specification gives the same sizes with and without `ceil_mode`."""
    return node.flag("ceil_mode") and _padding(node) is _Padding.NOTSET


def _window(node: Node, taps: Sequence[int] = ()) -> Window:
    count, padding = len(_spatial_axes(node)), _padding(node)
    pads = _amounts(node, "pads", [0] * 2 * count, 2 * count, least=0)
    if padding is not _Padding.NOTSET and any(pads):
        raise CompileError("the attributes 'pads' and 'auto_pad' exclude each other")
    window = Window(
        taps=_amounts(node, "kernel_shape", taps, count),
        strides=_amounts(node, "strides", [1] * count, count),
        dilations=_amounts(node, "dilations", [1] * count, count),
        before=pads[:count],
        after=pads[count:],
    )
    if padding in (_Padding.NOTSET, _Padding.VALID):
        return window
    spatial = node.input().shape[2:]
    return windows.padded_to_same(window, spatial, extra_first=padding is _Padding.SAME_LOWER)


def _amounts(
    node: Node, name: str, default: Sequence[int], count: int, least: int = 1
) -> tuple[int, ...]:
    amounts = tuple(node.integers(name) or default)
    if len(amounts) != count:
        raise ShapeError(f"'{name}' needs {count} elements for this input, not {list(amounts)}")
    if not all(least <= amount <= MAX_SIZE for amount in amounts):
        raise CompileError(f"'{name}' must hold sizes of at least {least}, not {list(amounts)}")
    return amounts
