"""Operators that give a copy of a tensor with some elements changed."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Sequence

from lissom.compiler import sym
from lissom.compiler.loop.scalar import BOOL, F32, F64, I64, Fn, identity
from lissom.compiler.sym import Dim
from lissom.frontend.tensors import Tensor, scattering
from lissom.frontend.tensors.arithmetic import floor_divide, maximum, where
from lissom.frontend.tensors.creation import iota
from lissom.frontend.tensors.indexing import narrow, pad, require_within, slice_axis, take
from lissom.frontend.tensors.selection import flat_nonzero
from lissom.frontend.tensors.shaping import (
    aligned,
    broadcast_to,
    conform,
    move_axis,
    ravel,
    transpose,
    unsqueeze,
    view,
)
from lissom.frontend.torch.call import Call, Operand
from lissom.frontend.torch.operators.indexing import (
    Subscript,
    at_least_vector,
    diagonal,
    from_front,
    select,
    sliced,
    unfold,
)
from lissom.frontend.torch.registry import converts

_REDUCERS = {
    None: None,
    "add": Fn.ADD,
    "amax": Fn.MAX,
    "amin": Fn.MIN,
    "mean": Fn.ADD,
    "multiply": Fn.MUL,
    "prod": Fn.MUL,
    "sum": Fn.ADD,
}

_MAX_OVERLAP = 16
"""Up to this many frames over a sample, overlap-add is a sum of slices and no scatter."""


@converts("slice_scatter")
def _slice_scatter(
    call: Call, x: Tensor, new: Tensor, axis: int, start: Dim | None, end: Dim | None, step: Dim
) -> Tensor:
    new = conform(call.tensor(new), sliced(call, x, axis, start, end, step).shape, "the new slice")
    if step != 1:
        places = sliced(call, iota(x.tracer, x.shape[axis]), 0, start, end, step)
        return scattering.put(x, places, new, axis)
    first = slice_axis(x, axis, 0, 0 if start is None else start).shape[axis]
    return scattering.put_at(x, tuple(first * (n == x.axis(axis)) for n in range(x.rank)), new)


@converts("select_scatter")
def _select_scatter(call: Call, x: Tensor, new: Tensor, axis: int, index: Dim) -> Tensor:
    new = conform(call.tensor(new), select(x, axis, index).shape, "the new slice")
    place = index + x.shape[axis] * sym.at_least(-1, index)
    return _slice_scatter(call, x, unsqueeze(new, [axis]), axis, place, place + 1, 1)


@converts("diagonal_scatter")
def _diagonal_scatter(call: Call, x: Tensor, new: Tensor, *which: int) -> Tensor:
    places = diagonal(view(iota(x.tracer, x.type.size), x.shape), *which)
    return view(scattering.put(ravel(x), places, call.tensor(new), 0), x.shape)


@converts("masked_scatter")
def _masked_scatter(call: Call, x: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    x = where(mask, x, x)
    places, supply = flat_nonzero(broadcast_to(mask, x.shape)), source.type.size
    [count] = places.shape
    x.tracer.require(
        sym.at_least(supply, count), "{0} elements cannot fill {1} places", supply, count
    )
    updates = narrow(view(source, [supply]), 0, 0, count)
    return view(scattering.put(ravel(x), places, updates, 0), x.shape)


@converts("index_put _unsafe_index_put")
def _index_put(
    call: Call, x: Tensor, entries: Sequence[Tensor | None], values: Tensor, accumulate: bool
) -> Tensor:
    values, [first, *others] = call.tensor(values), entries
    if first is not None and first.dtype == BOOL and not others and values.type.size == 1:
        mask = conform(first, x.shape[: first.rank], "the mask")
        value = call.operand(view(values, ()))
        new = call.tensor(call.operand(x) + value if accumulate else value)
        return where(unsqueeze(mask, range(mask.rank, x.rank)), new, x)
    if accumulate:
        x, values = x.widened(), values.widened()
    subscript, reducer = Subscript.of(x, entries), Fn.ADD if accumulate else None
    moved, order = transpose(x, subscript.axis_order(x.rank)), subscript.result_order(x.rank)
    shape = (*subscript.shape, *moved.shape[len(subscript.axes) :])
    surplus = max(values.rank - len(shape), 0)
    values = view(
        aligned(values, (*[1] * surplus, *values.shape[surplus:])), values.shape[surplus:]
    )
    values = broadcast_to(values, tuple(shape[axis] for axis in order))
    if len(subscript.axes) == 1:
        return scattering.put(x, subscript.indices[0], values, subscript.axes[0], reducer)
    updates = transpose(values, _inverse(order))
    changed = scattering.put_at_coordinates(moved, subscript.coordinates(), updates, reducer)
    return transpose(changed, _inverse(subscript.axis_order(x.rank)))


def _inverse(order: Sequence[int]) -> list[int]:
    return [order.index(axis) for axis in range(len(order))]


@converts("scatter.src scatter.value scatter.reduce scatter.value_reduce scatter_reduce.two")
def _scatter(
    call: Call,
    x: Tensor,
    axis: int,
    indices: Tensor,
    source: Operand,
    reduction: str | None = None,
    include_self: bool = True,
) -> Tensor:
    if indices.type.size == 0:
        return x
    rows, indices = at_least_vector(x), at_least_vector(indices)
    if isinstance(source, Tensor):
        updates = at_least_vector(source)
        require_within(updates, indices, -1)
        for other, size in enumerate(indices.shape):
            updates = narrow(updates, other, 0, size)
    else:
        updates = call.full(indices.shape, source)
    places = from_front(indices, rows.shape[axis])

    def put(x: Tensor, updates: Tensor, reducer: Fn | None) -> Tensor:
        return scattering.put_along_axis(x, places, updates, axis, reducer)

    return view(_reduced(call, put, rows, updates, reduction, include_self), x.shape)


converts("scatter_add")(functools.partial(_scatter, reduction="add"))


@converts("index_reduce")
def _index_reduce(
    call: Call,
    x: Tensor,
    axis: int,
    indices: Tensor,
    source: Tensor,
    reduction: str,
    include_self: bool,
) -> Tensor:
    rows = at_least_vector(x)
    places = from_front(at_least_vector(indices), rows.shape[axis])

    def put(x: Tensor, updates: Tensor, reducer: Fn | None) -> Tensor:
        return scattering.put(x, places, updates, axis, reducer)

    return view(
        _reduced(call, put, rows, at_least_vector(source), reduction, include_self), x.shape
    )


def _reduced(
    call: Call,
    put: scattering.Put,
    x: Tensor,
    updates: Tensor,
    reduction: str | None,
    include_self: bool,
) -> Tensor:
    if (reducer := _REDUCERS[reduction]) is None:
        return put(x, updates, None)
    x, updates = call.operand(x), call.operand(updates)
    if not include_self:
        x = put(x, call.full(updates.shape, identity(reducer, x.dtype).value, x.dtype), None)
    result = put(x, updates, reducer)
    if reduction != "mean":
        return result
    ones = call.full(updates.shape, 1, I64)
    counts = maximum(put(call.full(x.shape, int(include_self), I64), ones, Fn.ADD), 1).astype(
        x.dtype
    )
    return result / counts if x.dtype.kind == "f" else floor_divide(result, counts)


@converts("unfold_backward")
def _overlap_add(
    call: Call, frames: Tensor, shape: Sequence[Dim], axis: int, size: int, step: int
) -> Tensor:
    zeros = call.full(shape, 0, call.operand(frames).dtype)
    axis = zeros.axis(axis)
    places = unfold(iota(call.tracer, zeros.shape[axis]), 0, size, step)
    updates = move_axis(call.operand(frames), -1, axis + 1)
    updates = broadcast_to(updates, take(zeros, places, axis).shape)
    is_fixed = isinstance(size, int) and isinstance(step, int)
    if is_fixed and step <= size <= _MAX_OVERLAP * step and updates.dtype in (F32, F64):
        return _sum_of_shifts(updates, axis, step, zeros.shape[axis])
    return scattering.put(zeros, places, updates, axis, Fn.ADD)


def _sum_of_shifts(frames: Tensor, axis: int, step: int, length: Dim) -> Tensor:
    """Overlap-add in vectors: the frames' first `step` samples, plus their second, and so on."""
    count, size = frames.shape[axis : axis + 2]
    assert isinstance(size, int)
    starts, zero = range(0, size, step), frames.scalar(0)

    def shifted(number: int, start: int) -> Tensor:
        piece = narrow(frames, axis + 1, start, min(step, size - start))
        before: list[Dim] = [0] * frames.rank
        after = before.copy()
        before[axis], after[axis] = number, len(starts) - number
        after[axis + 1] = step - piece.shape[axis + 1]
        return pad(piece, before, after, zero)

    sums = functools.reduce(Tensor.__add__, itertools.starmap(shifted, enumerate(starts)))
    flat = (*frames.shape[:axis], (count + len(starts)) * step, *frames.shape[axis + 2 :])
    return narrow(view(sums, flat), axis, 0, length)
