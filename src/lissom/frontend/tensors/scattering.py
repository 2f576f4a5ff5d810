"""Copies of a tensor with some elements changed. Updates of one element apply in order."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from lissom.compiler import sym
from lissom.compiler.loop.scalar import BOOL, F64, I64, Fn
from lissom.compiler.ops import Insert, Scatter
from lissom.compiler.sym import Shape
from lissom.frontend.tensors.arithmetic import remainder, where
from lissom.frontend.tensors.boxes import corner_of_box
from lissom.frontend.tensors.creation import full, iota
from lissom.frontend.tensors.indexing import coordinate_count, narrow, require_within, take
from lissom.frontend.tensors.shaping import broadcast_to, conform, view
from lissom.frontend.tensors.sizes import size_scalar
from lissom.frontend.tensors.tensor import Tensor, constant

Put: TypeAlias = Callable[[Tensor, Tensor, Fn | None], Tensor]
"""A scatter at fixed indices, from the data, the updates and the reducer."""

_ON_BOOLS = {None: None, Fn.ADD: Fn.MAX, Fn.MAX: Fn.MAX, Fn.MUL: Fn.MIN, Fn.MIN: Fn.MIN}


def put_at(x: Tensor, starts: Shape, piece: Tensor) -> Tensor:
    """The inverse of slicing, for a `piece` that the caller knows to fit in `x` from `starts`."""
    return x.apply(Insert(starts, x.shape), piece)


def put_along_axis(
    x: Tensor, indices: Tensor, updates: Tensor, axis: int, reducer: Fn | None = None
) -> Tensor:
    """The inverse of `take_along_axis`. A `reducer` combines an update with what is there."""
    axis = x.axis(axis)
    require_within(x, indices, axis)
    updates = conform(updates, indices.shape, "the tensor of updates")
    has_place = sym.either(sym.at_least(x.shape[axis], 1), sym.equal(indices.type.size, 0))
    x.tracer.require(has_place, "every index is out of range for an axis of size 0")
    if x.dtype != BOOL or reducer is None:
        return x.apply(Scatter(axis, reducer), indices, updates)
    x, updates = (t.astype(np.dtype(np.uint8)) for t in (x, updates))
    return x.apply(Scatter(axis, _ON_BOOLS[reducer]), indices, updates).astype(BOOL)


def put(
    x: Tensor, indices: Tensor, updates: Tensor, axis: int, reducer: Fn | None = None
) -> Tensor:
    """The inverse of `take`: whole slices along `axis`."""
    axis = x.axis(axis)
    before, after = x.shape[:axis], x.shape[axis + 1 :]
    updates = conform(updates, (*before, *indices.shape, *after), "the tensor of updates")
    outer, count, inner = sym.product(before), indices.type.size, sym.product(after)
    rank = 2 if inner == 1 else 3
    shape = (outer, count, inner)[:rank]
    slices = view(x, (outer, x.shape[axis], inner)[:rank])
    places = broadcast_to(view(indices, (1, count, 1)[:rank]), shape)
    return view(put_along_axis(slices, places, view(updates, shape), 1, reducer), x.shape)


def put_at_coordinates(
    x: Tensor, indices: Tensor, updates: Tensor, reducer: Fn | None = None
) -> Tensor:
    """The inverse of `take_coordinates`: the last axis of `indices` indexes the first of `x`."""
    tracer, depth = x.tracer, coordinate_count(x, indices)
    if reducer is None and (starts := corner_of_box(indices.value, x.shape)) is not None:
        shape = (*indices.shape[:-1], *x.shape[depth:])
        piece = conform(updates, shape, "the tensor of updates")
        return put_at(x, (*starts, *[0] * (x.rank - depth)), piece)
    flat = full(indices.shape[:-1], constant(tracer, 0, I64))
    for axis, size in enumerate(x.shape[:depth]):
        given = view(narrow(indices, -1, axis, 1), flat.shape)
        # Looking an index up among all valid ones checks it, and counts it from the front.
        flat = flat * size_scalar(tracer, size) + take(iota(tracer, size), given, 0)
    rows = view(x, (sym.product(x.shape[:depth]), *x.shape[depth:]))
    return view(put(rows, flat, updates, 0, reducer), x.shape)


def put_means(scatter: Put, x: Tensor, updates: Tensor) -> Tensor:
    """Each element's mean with its updates. That of integers is rounded down."""
    one = constant(x.tracer, 1, I64)
    counts = scatter(full(x.shape, one), full(updates.shape, one), Fn.ADD)
    if x.dtype.kind == "f":
        sums = scatter(x.astype(F64), updates.astype(F64), Fn.ADD)
        return where(counts > 1, (sums / counts.astype(F64)).astype(x.dtype), x)
    # The sums of the high and the low 32 bits cannot overflow.
    wide = np.dtype(f"{x.dtype.kind}8")
    counts, parts = counts.astype(wide), [_divide(t.astype(wide), 2**32) for t in (x, updates)]
    high, low = (scatter(own, new, Fn.ADD) for own, new in zip(*parts, strict=True))
    quotient, rest = _divide(high, counts)
    return (quotient * 2**32 + (rest * 2**32 + low) / counts).astype(x.dtype)


def _divide(a: Tensor, b: Tensor | int) -> tuple[Tensor, Tensor]:
    """`divmod`, for a positive `b`."""
    rest = remainder(a, b if isinstance(b, Tensor) else a.scalar(b))
    return a / b - (a - a / b * b < 0).astype(a.dtype), rest
