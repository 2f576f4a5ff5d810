"""Operators that sort, or whose results have a size that depends on data."""

from __future__ import annotations

import math

from lissom.compiler import sym
from lissom.compiler.loop.scalar import I64, STRING
from lissom.compiler.ops import Suppress
from lissom.frontend.onnx.node import Node
from lissom.frontend.onnx.registry import converts
from lissom.frontend.tensors import ShapeError, Tensor, selection
from lissom.frontend.tensors.arithmetic import maximum, minimum, where
from lissom.frontend.tensors.indexing import narrow, split, take, take_along_axis
from lissom.frontend.tensors.shaping import concat, conform, ravel, unsqueeze
from lissom.frontend.tensors.sizes import checked_size, clamp_index, require_true
from lissom.frontend.tensors.sorting import positions_of_first
from lissom.frontend.tensors.strings import call_extern


@converts("TopK")
def _top_k(node: Node) -> list[Tensor]:
    x, axis = node.input(), node.integer("axis")
    count = node.integer("k") if node.version < 10 else node.size(1)
    indices = positions_of_first(x, count, axis, descending=bool(node.integer("largest", 1)))
    return [take_along_axis(x, indices, axis), indices]


@converts("NonZero")
def _non_zero(node: Node) -> Tensor:
    return selection.nonzero(node.input())


@converts("Compress")
def _compress(node: Node) -> Tensor:
    x, axis = _along_axis(node)
    return selection.compress(x, node.input(1), axis)


@converts("Unique")
def _unique(node: Node) -> list[Tensor]:
    x, axis = _along_axis(node)
    if x.dtype != STRING:
        return list(selection.unique(x, axis, sort=node.flag("sorted")))
    # Ids are not in the order of their strings.
    [ranks] = call_extern("rank", [x], [(I64, x.shape)])
    _, firsts, *others = selection.unique(ranks, axis, sort=node.flag("sorted"))
    return [take(x, firsts, axis), firsts, *others]


def _along_axis(node: Node) -> tuple[Tensor, int]:
    x = node.input()
    return (x, node.integer("axis")) if node.has("axis") else (ravel(x), 0)


@converts("NonMaxSuppression")
def _non_max_suppression(node: Node) -> Tensor:
    tracer, scores = node.tracer, node.input(1)
    if scores.rank != 3:
        raise ShapeError(f"'scores' must have 3 axes, but is {scores.type}")
    images, _, count = scores.shape
    first, second = split(conform(node.input(0), (images, count, 4), "'boxes'"), 2, [2, 2])
    if node.flag("center_point_box"):
        first, second = first - second / 2, first + second / 2
    corners = concat([minimum(first, second), maximum(first, second)], 2)

    most = 0 if node.optional(2) is None else node.size(2)
    limit = checked_size(tracer, sym.minimum(sym.maximum(clamp_index(most), 0), count))
    overlap = scores.scalar(0) if node.optional(3) is None else node.scalar(3)
    require_true((overlap >= 0) & (overlap <= 1), "'iou_threshold' must lie between 0 and 1")
    if node.optional(4) is not None:
        scores = where(scores > node.scalar(4), scores, math.nan)

    chosen = corners.apply(Suppress(limit), scores, overlap)
    slots = selection.flat_nonzero(chosen >= 0)
    boxes = take(ravel(chosen), slots, 0)
    image_and_class = narrow(selection.coordinates(slots, chosen.shape, 1), 1, 0, 2)
    return concat([image_and_class, unsqueeze(boxes, [1])], 1)
