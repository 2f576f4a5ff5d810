"""Functions that select some of a tensor's elements, or surround them with others."""

from __future__ import annotations

from collections.abc import Sequence

from lissom.compiler import sym
from lissom.compiler.graph.builder import scalar_of
from lissom.compiler.loop.scalar import BOOL
from lissom.compiler.ops import Gather, GatherElements, GatherND, Pad, Slice
from lissom.compiler.sym import MAX_SIZE, Dim
from lissom.frontend.diagnostics import ShapeError
from lissom.frontend.tensors.arithmetic import where
from lissom.frontend.tensors.creation import full, positions
from lissom.frontend.tensors.shaping import conform, squeeze, view
from lissom.frontend.tensors.sizes import checked_size, clamp_index, known_elements
from lissom.frontend.tensors.static_values import not_static_error
from lissom.frontend.tensors.tensor import Tensor, constant


def narrow(x: Tensor, axis: int, start: Dim, size: Dim, step: Dim = 1) -> Tensor:
    """`size` elements along `axis`, which the caller knows to lie in `x`."""
    axis = x.axis(axis)
    if (start, size, step) == (0, x.shape[axis], 1):
        return x
    spans = [(start, step, size) if i == axis else (0, 1, dim) for i, dim in enumerate(x.shape)]
    starts, steps, shape = zip(*spans, strict=True)
    return x.apply(Slice(starts, steps, shape))


def slice_at(x: Tensor, axis: int, index: Dim) -> Tensor:
    """The slice at one `index`, which the caller knows to lie in `x`, without that axis."""
    return squeeze(narrow(x, axis, index, 1), [axis])


def flip(x: Tensor, axis: int) -> Tensor:
    return narrow(x, axis, x.shape[axis] - 1, x.shape[axis], -1)


def slice_axis(
    x: Tensor, axis: int, start: Dim, end: Dim, step: Dim = 1, *, as_python: bool = False
) -> Tensor:
    return narrow(x, axis, *slice_span(x, axis, start, end, step, as_python=as_python))


def slice_span(
    x: Tensor, axis: int, start: Dim, end: Dim, step: Dim = 1, *, as_python: bool = False
) -> tuple[Dim, Dim, Dim]:
    """A slice's first position, its size and its step.

    Negative bounds count from the end, and bounds outside the axis are moved to its edge.
    Going backward from before the axis gives its first element in ONNX, and nothing `as_python`.
    """
    length, step = x.shape[x.axis(axis)], clamp_index(step)
    x.tracer.require(1 - sym.equal(step, 0), "the step of a slice cannot be 0")
    start, end = _from_front(start, length), _from_front(end, length)
    forward = sym.at_least(step, 1)
    first, last = sym.maximum(start, 0), length - 1
    span = sym.select(
        forward,
        sym.minimum(end, length) - first,
        sym.minimum(start if as_python else first, last) - sym.maximum(end, -1),
    )
    size = sym.ceildiv(sym.maximum(span, 0), sym.maximum(step, -step, 1))
    first = sym.minimum(first, sym.select(forward, length, sym.maximum(last, 0)))
    return checked_size(x.tracer, first), checked_size(x.tracer, size), step


def _from_front(index: Dim, length: Dim) -> Dim:
    if isinstance(index, int) and abs(index) > MAX_SIZE:
        return length if index > 0 else -1
    index = clamp_index(index)
    return index + length * sym.at_least(-1, index)


def split(x: Tensor, axis: int, sizes: Sequence[Dim]) -> list[Tensor]:
    sizes = [checked_size(x.tracer, size) for size in sizes]
    message = "an axis of size {0} cannot be split into parts that add up to {1}"
    x.tracer.require_equal(x.shape[x.axis(axis)], sym.total(sizes), message)
    parts, start = [], sym.total([])
    for size in sizes:
        start = checked_size(x.tracer, start) if sym.is_unwieldy(start) else start
        parts.append(narrow(x, axis, start, size))
        start += size
    return parts


def split_evenly(x: Tensor, axis: int, count: int) -> list[Tensor]:
    length = x.shape[x.axis(axis)]
    message = f"an axis of size {{0}} cannot be split into {count} equal parts"
    x.tracer.require(sym.equal(sym.mod(length, count), 0), message, length)
    return split(x, axis, [sym.floordiv(length, count)] * count)


def unstack(x: Tensor, axis: int, count: int) -> list[Tensor]:
    return [squeeze(part, [axis]) for part in split(x, axis, [1] * count)]


def pad(x: Tensor, before: Sequence[Dim], after: Sequence[Dim], fill: Tensor) -> Tensor:
    """Surrounds `x` with the scalar `fill`. A negative amount removes elements."""
    tracer = x.tracer
    before, after = [clamp_index(dim) for dim in before], [clamp_index(dim) for dim in after]
    shape = [checked_size(tracer, sym.total(d)) for d in zip(before, x.shape, after, strict=True)]
    added = [
        tuple(checked_size(tracer, sym.maximum(amount, 0)) for amount in amounts)
        for amounts in (before, after)
    ]
    if any(amount != 0 for amounts in added for amount in amounts):
        number = scalar_of(fill.value)
        if number is None:
            inside = full(x.shape, constant(tracer, True, BOOL)).apply(Pad(added[0], added[1]))
            x = where(inside, x.apply(Pad(added[0], added[1])), fill)
        else:
            x = x.apply(Pad(added[0], added[1], number))
    for axis, (amount, size) in enumerate(zip(before, shape, strict=True)):
        x = narrow(x, axis, checked_size(tracer, sym.maximum(-amount, 0)), size)
    return x


def take(x: Tensor, indices: Tensor, axis: int) -> Tensor:
    axis = x.axis(axis)
    known = known_elements(indices) if indices.type.size == 1 else None
    if known is None:
        return x.apply(Gather(axis), indices)
    # One known index is a view, which needs no kernel.
    row = narrow(x, axis, checked_position(x, axis, *known), 1)
    return view(row, (*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :]))


def checked_position(x: Tensor, axis: int, index: Dim) -> Dim:
    """`index`, required to lie on the axis, and counted from its front."""
    length = x.shape[axis]
    inside = sym.at_least(clamp_index(index), -length) * sym.at_least(
        length - 1, clamp_index(index)
    )
    x.tracer.require(inside, "index {0} is out of range for an axis of size {1}", index, length)
    return _from_front(index, length)


def take_along_axis(x: Tensor, indices: Tensor, axis: int) -> Tensor:
    require_within(x, indices, x.axis(axis))
    return x.apply(GatherElements(x.axis(axis)), indices)


def require_within(x: Tensor, indices: Tensor, axis: int) -> None:
    """That `indices` are no longer than `x` along any other axis."""
    if indices.rank != x.rank:
        raise ShapeError(f"the indices {indices.type} differ in rank from {x.type}")
    for other, (count, length) in enumerate(zip(indices.shape, x.shape, strict=True)):
        if other != axis:
            message = f"the indices have {{0}} on axis {other}, but the data only {{1}}"
            x.tracer.require(sym.at_least(length, count), message, count, length)


def take_coordinates(x: Tensor, indices: Tensor, batch: int) -> Tensor:
    """The last axis of `indices` holds coordinates in the axes of `x` after `batch` shared ones."""
    coordinate_count(x, indices, batch)
    indices = conform(indices, (*x.shape[:batch], *indices.shape[batch:]), "the index tensor")
    return x.apply(GatherND(batch), indices)


def coordinate_count(x: Tensor, indices: Tensor, batch: int = 0) -> int:
    """How many axes of `x`, after `batch` shared ones, the last axis of `indices` indexes."""
    if not 0 <= batch < min(x.rank, indices.rank):
        raise ShapeError(f"{indices.type} cannot index {x.type} after {batch} batch axes")
    if not isinstance(count := indices.shape[-1], int):
        raise not_static_error(x.tracer, "the last size of the indices", count)
    if batch + count > x.rank:
        raise ShapeError(f"{indices.type} holds more coordinates than {x.type} has axes")
    return count


def triangle(x: Tensor, diagonal: Tensor | int, *, upper: bool) -> Tensor:
    """The matrices in `x`, with zeros on one side of the `diagonal`, where 0 is the main one."""
    offset = positions(x, -1) - positions(x, -2)
    return where(offset >= diagonal if upper else offset <= diagonal, x, 0)
