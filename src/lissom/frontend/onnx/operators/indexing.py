"""Operators that select elements, or add some at the edges."""

from __future__ import annotations

from collections.abc import Sequence

from lissom.compiler import sym
from lissom.compiler.sym import Dim
from lissom.errors import CompileError
from lissom.frontend.onnx.node import Node
from lissom.frontend.onnx.registry import converts
from lissom.frontend.tensors import ShapeError, Tensor, indexing, padding
from lissom.frontend.tensors.shaping import distinct_axes

_PAD_MODES: dict[str, padding.IndexMap | None] = {
    "constant": None,
    "edge": padding.edge,
    "reflect": padding.reflect,
    "wrap": padding.wrap,
}


@converts("Slice")
def _slice(node: Node) -> Tensor:
    if node.version < 10:
        return sliced(node, node.integers("starts"), node.integers("ends"))
    return sliced(node, node.sizes(1), node.sizes(2))


def sliced(node: Node, starts: Sequence[Dim], ends: Sequence[Dim]) -> Tensor:
    """The first input between these bounds, with the axes and steps that Slice takes."""
    x = node.input()
    steps = (1,) * len(starts) if node.optional(4) is None else node.sizes(4)
    axes = distinct_axes(node.axes(3) or range(len(starts)), x.rank)
    if not len(starts) == len(ends) == len(axes) == len(steps):
        raise ShapeError("'starts', 'ends', 'axes' and 'steps' must have the same length")
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        x = indexing.slice_axis(x, axis, start, end, step)
    return x


@converts("Split")
def _split(node: Node) -> list[Tensor]:
    x, axis, count = node.input(), node.integer("axis"), len(node.output_names)
    sizes: Sequence[Dim] = node.integers("split") if node.optional(1) is None else node.sizes(1)
    if node.has("num_outputs"):
        if sizes or node.integer("num_outputs") != count:
            raise CompileError("'num_outputs' must count the outputs, and excludes 'split'")
        length = x.shape[x.axis(axis)]
        size = sym.ceildiv(length, count)
        last = length - size * (count - 1)
        message = f"an axis of size {{0}} is too short for {count} parts"
        node.tracer.require(sym.at_least(last, 0), message, length)
        sizes = [*[size] * (count - 1), last]
    if not sizes:
        return indexing.split_evenly(x, axis, count)
    if len(sizes) != count:
        raise CompileError(f"'split' has {len(sizes)} sizes for {count} outputs")
    return indexing.split(x, axis, sizes)


@converts("Pad")
def _pad(node: Node) -> Tensor:
    x, source = node.input(), node.choice("mode", _PAD_MODES)
    amounts: Sequence[Dim]
    if node.version < 11:
        amounts, fill = node.integers("pads"), x.scalar(node.number("value"))
    else:
        amounts, fill = node.sizes(1), x.scalar(0) if node.optional(2) is None else node.scalar(2)
    given = node.axes(3)
    axes = distinct_axes(range(x.rank) if given is None else given, x.rank)
    if len(amounts) != 2 * len(axes):
        raise ShapeError(f"'pads' must have {2 * len(axes)} elements, not {len(amounts)}")
    before, after = (
        [half[axes.index(axis)] if axis in axes else 0 for axis in range(x.rank)]
        for half in (amounts[: len(axes)], amounts[len(axes) :])
    )
    if source is None:
        return indexing.pad(x, before, after, fill)
    return padding.pad_with_copies(x, before, after, source)


@converts("Gather")
def _gather(node: Node) -> Tensor:
    return indexing.take(node.input(0), node.input(1), node.integer("axis"))


@converts("GatherElements")
def _gather_elements(node: Node) -> Tensor:
    return indexing.take_along_axis(node.input(0), node.input(1), node.integer("axis"))


@converts("GatherND")
def _gather_nd(node: Node) -> Tensor:
    return indexing.take_coordinates(node.input(0), node.input(1), node.integer("batch_dims", 0))


@converts("Trilu")
def _trilu(node: Node) -> Tensor:
    diagonal = 0 if node.optional(1) is None else node.scalar(1)
    return indexing.triangle(node.input(), diagonal, upper=node.flag("upper"))
