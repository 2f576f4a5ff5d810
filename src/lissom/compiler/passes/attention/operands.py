"""Makes the keys and values views of a cache, which the kernel can then read where it lies."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from lissom.compiler.graph.builder import Builder, constant_of, scalar_of
from lissom.compiler.graph.ir import Value
from lissom.compiler.loop.narrow import is_16_bit_float
from lissom.compiler.loop.scalar import Fn
from lissom.compiler.ops import (
    Broadcast,
    Cast,
    Concat,
    Elementwise,
    Gather,
    Reshape,
    Slice,
    Transpose,
)
from lissom.compiler.passes.attention.scores import modest_factor
from lissom.compiler.sym import Shape

_MAX_PEELED = 12


def unscaled(builder: Builder, x: Value) -> tuple[Value, float]:
    """`x` as a view times a constant, so that a cache is not copied to scale it."""
    source, views = _below_views(x)
    found = _scaled(source)
    return (x, 1.0) if found is None else (_viewed(builder, found[0], views), found[1])


def unwidened(builder: Builder, x: Value) -> Value:
    """A cache of 16-bit floats is widened as it is read."""
    source, views = _below_views(x)
    return _viewed(builder, source.inputs[0], views) if _is_widened(source) else x


def without_selection(values: Value) -> tuple[Value, Value | None]:
    """Matches `where(present, values, 0)`, which keeps the unused rows of a cache out."""
    if values.op == Elementwise(Fn.SELECT):
        present, kept, zero = values.inputs
        if present.shape[-1] == 1 and kept.type == values.type and scalar_of(zero) == 0:
            return kept, present
    return values, None


def copied_heads(x: Value) -> Value | None:
    """The gather or concatenation below `x` that only repeats its input, if there is one."""
    x = _below_views(x)[0]
    if found := _scaled(x):
        x = _below_views(found[0])[0]
    if _is_widened(x):
        x = _below_views(x.inputs[0])[0]
    return x if _repetition(x) else None


def as_broadcast(builder: Builder, copies: Value) -> Value:
    """What `copied_heads` found, as a view."""
    if (found := _repetition(copies)) is None:
        return copies
    (axis, single, repeated), source = found, copies.inputs[0]
    before, after = source.shape[:axis], source.shape[axis + 1 :]
    x = builder.emit(Reshape((*before, *single, *after)), source)
    x = builder.emit(Broadcast((*before, *repeated, *after)), x)
    return builder.emit(Reshape(copies.shape), x)


def _repetition(x: Value) -> tuple[int, Shape, Shape] | None:
    """The axis that `x` repeats, and the two axes that stand for it, before and after."""
    op = x.op
    if isinstance(op, Concat) and len(set(x.inputs)) == 1:
        size = x.inputs[0].shape[op.axis]
        return op.axis, (1, size), (len(x.inputs), size)
    if not isinstance(op, Gather) or (indices := constant_of(x.inputs[1])) is None:
        return None
    size = x.inputs[0].shape[op.axis]
    if not isinstance(size, int) or not 0 < size < indices.size:
        return None
    count = indices.size // size
    for repeat, shapes in (
        (np.repeat, ((size, 1), (size, count))),
        (np.tile, ((1, size), (count, size))),
    ):
        if np.array_equal(indices.ravel(), repeat(np.arange(size), count)):
            return op.axis, *shapes
    return None


def _scaled(x: Value) -> tuple[Value, float] | None:
    found = modest_factor(x.op, [scalar_of(y) for y in x.inputs])
    if found is None or x.inputs[found[0]].type != x.type:
        return None
    return x.inputs[found[0]], found[1]


def _is_widened(x: Value) -> bool:
    return isinstance(x.op, Cast) and is_16_bit_float(x.inputs[0].dtype)


def _below_views(x: Value) -> tuple[Value, list[Value]]:
    """The source of `x`, and the views that lead from there to it."""
    views: list[Value] = []
    while isinstance(x.op, Broadcast | Reshape | Slice | Transpose) and len(views) < _MAX_PEELED:
        x, views = x.inputs[0], [x, *views]
    return x, views


def _viewed(builder: Builder, x: Value, views: Sequence[Value]) -> Value:
    for view in views:
        assert view.op is not None
        x = builder.emit(view.op, x)
    return x
