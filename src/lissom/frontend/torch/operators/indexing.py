"""Operators that select elements, or add some at the edges."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import NamedTuple

from lissom.compiler import sym
from lissom.compiler.loop.scalar import BOOL, I64
from lissom.compiler.sym import Dim, Shape
from lissom.frontend.tensors import Tensor, indexing, padding
from lissom.frontend.tensors.arithmetic import where
from lissom.frontend.tensors.broadcasting import broadcast_shapes
from lissom.frontend.tensors.creation import iota
from lissom.frontend.tensors.indexing import narrow, slice_axis, take
from lissom.frontend.tensors.selection import flat_nonzero, nonzero
from lissom.frontend.tensors.shaping import (
    broadcast_to,
    conform,
    merge_trailing,
    move_axis,
    ravel,
    stack,
    transpose,
    unsqueeze,
    view,
)
from lissom.frontend.tensors.sizes import checked_size, clamp_index, size_scalar
from lissom.frontend.torch.call import Call
from lissom.frontend.torch.registry import converts, converts_directly
from lissom.frontend.torch.scalars import Scalar

_PAD_MODES = {"circular": padding.wrap, "reflect": padding.reflect, "replicate": padding.edge}


def at_least_vector(x: Tensor) -> Tensor:
    """PyTorch accepts the axis 0 or -1 for a scalar."""
    return x if x.rank else view(x, [1])


def from_front(indices: Tensor, length: Dim) -> Tensor:
    """For operators in which a negative index is a mistake: it is moved out of range."""
    indices = indices.astype(I64)
    return where(indices < 0, indices - size_scalar(indices.tracer, length), indices)


def select(x: Tensor, axis: int, index: Dim) -> Tensor:
    return take(x, size_scalar(x.tracer, index), axis)


@converts("slice.Tensor slice_copy.Tensor")
def sliced(
    call: Call, x: Tensor, axis: int, start: Dim | None, end: Dim | None, step: Dim
) -> Tensor:
    start, end = 0 if start is None else start, x.shape[axis] if end is None else end
    return slice_axis(x, axis, start, end, step)


def _narrow(x: Tensor, axis: int, start: Dim, count: Dim) -> Tensor:
    length, count = x.shape[axis], checked_size(x.tracer, count)
    start = checked_size(
        x.tracer, clamp_index(start) + length * sym.at_least(-1, clamp_index(start))
    )
    message = "{0} elements from {1} on do not lie in an axis of size {2}"
    x.tracer.require(sym.at_least(length, start + count), message, count, start, length)
    return narrow(x, axis, start, count)


def diagonal(x: Tensor, offset: int, first: int, second: int) -> Tensor:
    axes = x.axis(first), x.axis(second)
    x = transpose(x, [*(axis for axis in range(x.rank) if axis not in axes), *axes])
    (rows, columns), down, across = x.shape[-2:], max(-offset, 0), max(offset, 0)
    count = sym.maximum(sym.minimum(rows - down, columns - across), 0)
    start = sym.minimum(down * columns + across, rows * columns)
    return narrow(merge_trailing(x, x.rank - 2), -1, start, count, columns + 1)


def unfold(x: Tensor, axis: int, size: int, step: int) -> Tensor:
    if x.rank == 0:
        return narrow(view(x, [1]), 0, 0, size)
    tracer, axis, length = x.tracer, x.axis(axis), x.shape[axis]
    tracer.require(
        sym.at_least(length, size), "an axis of size {0} has no window of {1}", length, size
    )
    starts = iota(tracer, sym.floordiv(length - size, step) + 1) * step
    return move_axis(take(x, unsqueeze(starts, [1]) + iota(tracer, size), axis), axis + 1, -1)


def _index_select(x: Tensor, axis: int, indices: Tensor) -> Tensor:
    rows = at_least_vector(x)
    chosen = take(rows, from_front(at_least_vector(indices), rows.shape[axis]), axis)
    return chosen if x.rank else view(chosen, ())


def _gather(x: Tensor, axis: int, indices: Tensor, sparse_gradient: bool) -> Tensor:
    if indices.type.size == 0:
        return broadcast_to(x.scalar(0), indices.shape)
    x = at_least_vector(x)
    places = from_front(at_least_vector(indices), x.shape[axis])
    return view(indexing.take_along_axis(x, places, axis), indices.shape)


converts_directly(
    {
        "select.int select_copy.int": select,
        "narrow narrow_copy": _narrow,
        "diagonal": diagonal,
        "unfold": unfold,
        "index_select": _index_select,
        "take": lambda x, indices: take(ravel(x), indices, 0),
        "gather": _gather,
        "embedding": lambda table, ids, *training: take(table, from_front(ids, table.shape[0]), 0),
    }
)


def _triangle(call: Call, x: Tensor, offset: Dim, *, upper: bool) -> Tensor:
    return indexing.triangle(x, call.tensor(offset, I64), upper=upper)


converts("tril")(functools.partial(_triangle, upper=False))
converts("triu")(functools.partial(_triangle, upper=True))


class Subscript(NamedTuple):
    """NumPy's advanced indexing, as integer tensors for some axes."""

    axes: list[int]
    indices: list[Tensor]

    @classmethod
    def of(cls, x: Tensor, entries: Sequence[Tensor | None]) -> Subscript:
        found, axis = cls([], []), 0
        for entry in entries:
            if entry is None:
                axis += 1
                continue
            columns = [entry]
            if entry.dtype.kind != "i":
                mask = conform(entry.astype(BOOL), x.shape[axis : axis + entry.rank], "the mask")
                places = nonzero(mask)
                columns = [select(places, 0, row) for row in range(mask.rank)]
            found.axes.extend(range(axis, axis + len(columns)))
            found.indices.extend(column.astype(I64) for column in columns)
            axis += len(columns)
        return found

    @property
    def shape(self) -> Shape:
        return broadcast_shapes([indices.shape for indices in self.indices])

    def coordinates(self) -> Tensor:
        return stack([broadcast_to(indices, self.shape) for indices in self.indices], -1)

    def axis_order(self, rank: int) -> list[int]:
        """With the indexed axes first."""
        return [*self.axes, *(axis for axis in range(rank) if axis not in self.axes)]

    def result_order(self, rank: int) -> list[int]:
        """Moves the indices' axes from the front to where the indexed ones were, if adjacent."""
        count, before = len(self.shape), self.axes[0]
        rank += count - len(self.axes)
        if self.axes != list(range(before, before + len(self.axes))):
            return list(range(rank))
        return [*range(count, count + before), *range(count), *range(count + before, rank)]


@converts("index.Tensor _unsafe_index.Tensor")
def _index(call: Call, x: Tensor, entries: Sequence[Tensor | None]) -> Tensor:
    first, *others = entries
    if not others and first is not None and first.dtype.kind != "i":
        mask = conform(first, x.shape[: first.rank], "the mask")
        return take(view(x, (mask.type.size, *x.shape[mask.rank :])), flat_nonzero(mask), 0)
    subscript = Subscript.of(x, entries)
    if len(subscript.axes) == 1:
        return take(x, subscript.indices[0], subscript.axes[0])
    moved = transpose(x, subscript.axis_order(x.rank))
    chosen = indexing.take_coordinates(moved, subscript.coordinates(), 0)
    return transpose(chosen, subscript.result_order(x.rank))


@converts("pad")
def _pad(call: Call, x: Tensor, amounts: Sequence[Dim], mode: str, fill: Scalar | None) -> Tensor:
    # The amounts come in pairs, from the last axis on.
    amounts = [*amounts, *[0] * (2 * x.rank - len(amounts))]
    before, after = amounts[::2][::-1], amounts[1::2][::-1]
    if mode == "constant":
        return indexing.pad(x, before, after, call.tensor(0 if fill is None else fill))
    if mode == "circular":
        return padding.pad_with_copies(x, before, after, padding.wrap)
    # Here elements are copied before a negative amount removes any.
    added = ([sym.maximum(amount, 0) for amount in side] for side in (before, after))
    removed = ([sym.minimum(amount, 0) for amount in side] for side in (before, after))
    x = padding.pad_with_copies(x, next(added), next(added), _PAD_MODES[mode])
    return indexing.pad(x, next(removed), next(removed), call.tensor(0))


converts("constant_pad_nd")(lambda call, x, amounts, fill: _pad(call, x, amounts, "constant", fill))
converts("reflection_pad1d reflection_pad2d reflection_pad3d")(
    functools.partial(_pad, mode="reflect", fill=None)
)
converts("replication_pad1d replication_pad2d replication_pad3d")(
    functools.partial(_pad, mode="replicate", fill=None)
)
