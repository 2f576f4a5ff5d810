"""`x[key]` and `x[key] = value`, by NumPy's rules."""

from __future__ import annotations

from collections.abc import Sequence

from lissom.compiler import sym
from lissom.compiler.loop.scalar import I64
from lissom.compiler.sym import MAX_SIZE, Dim
from lissom.errors import CompileError
from lissom.frontend.script.arrays.arguments import has_shape, index_tensor, tensor
from lissom.frontend.script.arrays.precision import with_float64
from lissom.frontend.script.types import ListLiteral
from lissom.frontend.script.values import Value, as_int, describe, is_numeric
from lissom.frontend.tensors import Tensor, Tracer
from lissom.frontend.tensors.broadcasting import broadcast_shapes
from lissom.frontend.tensors.creation import iota
from lissom.frontend.tensors.indexing import (
    checked_position,
    narrow,
    slice_axis,
    slice_span,
    take,
    take_coordinates,
)
from lissom.frontend.tensors.scattering import put, put_at
from lissom.frontend.tensors.shaping import (
    broadcast_to,
    conform,
    ravel,
    stack,
    transpose,
    unsqueeze,
    view,
)
from lissom.frontend.tensors.sizes import clamp_index


@with_float64
def row(tracer: Tracer, x: Value, position: Value) -> Tensor:
    """`x[position]`, for a position that is known to be in range."""
    return view(narrow(tensor(tracer, x), 0, as_int(tracer, position), 1), x.shape[1:])


@with_float64
def subscript(tracer: Tracer, x: Value, key: Value) -> Tensor:
    if not has_shape(x):
        raise CompileError(f"{describe(x)} cannot be indexed")
    result = tensor(tracer, x)
    items = _items(tracer, key)
    vectors: dict[int, Tensor] = {}
    axis, first_indexed = 0, None
    for item in _without_ellipsis(result, items):
        if item is None:
            result = unsqueeze(result, [axis])
        elif isinstance(item, slice):
            result = _slice(result, axis, item)
        else:
            first_indexed = axis if first_indexed is None else first_indexed
            if item.rank == 0:
                result = take(result, item, axis)
                continue
            vectors[axis] = item
        axis += 1
    if first_indexed is None or not vectors:
        return result
    # The indices' axes replace the indexed ones if those are neighbours, and else come first.
    positions = [position for position, item in enumerate(items) if isinstance(item, Tensor)]
    together = positions[-1] - positions[0] == len(positions) - 1
    return _gather(result, vectors, first_indexed if together else 0)


@with_float64
def with_items(tracer: Tracer, x: Value, key: Value, value: Value) -> Tensor:
    """What `x[key] = value` makes of `x`."""
    target = tensor(tracer, x)
    shape = subscript(tracer, target, key).shape  # It also checks the indices that it knows.
    new = tensor(tracer, value, target.dtype)
    surplus = max(new.rank - len(shape), 0)
    kept = new.shape[surplus:]
    new = broadcast_to(view(conform(new, (*[1] * surplus, *kept), "the value"), kept), shape)
    items = [item for item in _without_ellipsis(target, _items(tracer, key)) if item is not None]
    spans = [_span(target, axis, item) for axis, item in enumerate(items)]
    if not all(spans):
        places = subscript(tracer, view(iota(tracer, target.type.size), target.shape), key)
        return view(put(ravel(target), places, new, 0), target.shape)
    starts, sizes = ([span[n] for span in spans if span] for n in range(2))
    rest = target.shape[len(spans) :]
    return put_at(target, (*starts, *[0] * len(rest)), view(new, (*sizes, *rest)))


def _span(x: Tensor, axis: int, item: Value) -> tuple[Dim, Dim] | None:
    """The start and the number of the elements that `item` picks, if they are neighbours."""
    if isinstance(item, slice):
        start, size, step = slice_span(x, axis, *_bounds(x.tracer, item), as_python=True)
        return (start, size) if step == 1 else None
    return None if item.rank else (checked_position(x, axis, as_int(x.tracer, item)), 1)


def _items(tracer: Tracer, key: Value) -> list[Value]:
    given = key if isinstance(key, tuple) and not isinstance(key, ListLiteral) else (key,)
    return [_item(tracer, item) for item in given]


def _item(tracer: Tracer, item: Value) -> Value:
    if item is None or item is Ellipsis or isinstance(item, slice):
        return item
    if not (is_numeric(item) or isinstance(item, tuple)):
        raise CompileError(f"{describe(item)} cannot be an index")
    return index_tensor(tracer, item)


def _without_ellipsis(x: Tensor, items: Sequence[Value]) -> list[Value]:
    if sum(item is Ellipsis for item in items) > 1:
        raise CompileError("an index can have only one ellipsis")
    count = sum(isinstance(item, Tensor | slice) for item in items)
    if count > x.rank:
        raise CompileError(f"{x.type} has {x.rank} axes, but {count} are indexed")
    full_slices = [slice(None)] * (x.rank - count)
    return [part for item in items for part in (full_slices if item is Ellipsis else [item])]


def _bounds(tracer: Tracer, key: slice) -> tuple[Dim, Dim, Dim]:
    def bound(value: Value, default: Dim) -> Dim:
        return default if value is None else as_int(tracer, value)

    step = clamp_index(bound(key.step, 1))
    forward, beyond = sym.at_least(step, 1), MAX_SIZE + 1
    return (
        bound(key.start, forward - 1),
        bound(key.stop, sym.select(forward, beyond, -beyond)),
        step,
    )


def _slice(x: Tensor, axis: int, key: slice) -> Tensor:
    bounds = _bounds(x.tracer, key)
    return x if bounds == (0, MAX_SIZE + 1, 1) else slice_axis(x, axis, *bounds, as_python=True)


def _gather(x: Tensor, vectors: dict[int, Tensor], destination: int) -> Tensor:
    """Indexes several axes at once, and puts the indices' common axes at `destination`."""
    if list(vectors) == [destination]:
        return take(x, vectors[destination], destination)
    shape = broadcast_shapes([indices.shape for indices in vectors.values()])
    columns = [broadcast_to(indices.astype(I64), shape) for indices in vectors.values()]
    others = [axis for axis in range(x.rank) if axis not in vectors]
    found = take_coordinates(transpose(x, [*vectors, *others]), stack(columns, -1), 0)
    order = list(range(len(shape), found.rank))
    order[destination:destination] = range(len(shape))
    return transpose(found, order)
