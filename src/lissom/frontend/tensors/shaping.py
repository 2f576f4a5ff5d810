"""Functions that give a tensor's elements another shape."""

from __future__ import annotations

from collections.abc import Sequence

from lissom.compiler import sym
from lissom.compiler.ops import Broadcast, Concat, Reshape, Transpose
from lissom.compiler.sym import Apply, Dim, Operator, Shape
from lissom.frontend.diagnostics import ShapeError
from lissom.frontend.tensors.broadcasting import align, broadcast_shapes
from lissom.frontend.tensors.sizes import checked_size, is_from_data, with_short_sizes
from lissom.frontend.tensors.tensor import Tensor

_MAX_OPEN_SIZES = 4


def distinct_axes(axes: Sequence[int], rank: int) -> tuple[int, ...]:
    """Valid `axes`, counted from the front, in the given order."""
    for axis in axes:
        if not -rank <= axis < rank:
            raise ShapeError(f"a tensor of rank {rank} has no axis {axis}")
    result = tuple(axis % rank for axis in axes)
    if len(set(result)) < len(result):
        raise ShapeError(f"the axes {list(axes)} are not distinct")
    return result


def view(x: Tensor, shape: Sequence[Dim]) -> Tensor:
    """`x` in a shape that the caller knows to have as many elements."""
    return x if tuple(shape) == x.shape else x.apply(Reshape(tuple(shape)))


def ravel(x: Tensor) -> Tensor:
    return view(x, [x.type.size])


def common_size(tensors: Sequence[Tensor], axes: Sequence[int], message: str) -> Dim:
    """The size that each tensor must have on its axis. `message` shows two sizes that differ."""
    size, *others = [x.shape[x.axis(axis)] for x, axis in zip(tensors, axes, strict=True)]
    for other in others:
        size = tensors[0].tracer.require_equal(size, other, message)
    return size


def conform(x: Tensor, shape: Sequence[Dim], name: str) -> Tensor:
    """`x`, which messages call `name`, with exactly `shape`, which it is required to have."""
    if x.rank != len(shape):
        raise ShapeError(f"{name} must have the shape {list(shape)}, not {list(x.shape)}")
    for axis, (size, wanted) in enumerate(zip(x.shape, shape, strict=True)):
        x.tracer.require_equal(size, wanted, f"{name} has {{0}} on axis {axis}, but needs {{1}}")
    return view(x, shape)


def reshape(x: Tensor, shape: Sequence[Dim]) -> Tensor:
    """One size may be -1, for "the rest", even one that comes from data."""
    tracer, count = x.tracer, x.type.size
    is_rest = [sym.equal(d, -1) if isinstance(d, int) or is_from_data(d) else 0 for d in shape]
    rests = sym.total(is_rest)
    tracer.require(sym.at_least(1, rests), "at most one size of a new shape can be -1")
    sizes = [
        checked_size(tracer, sym.select(rest, 1, dim))
        for rest, dim in zip(is_rest, shape, strict=True)
    ]
    given = sym.product(sizes)
    if rests != 0:
        quotient = sym.floordiv(count, given)
        if 0 in (given, count) or quotient * given != count:
            message = "the size -1 is ambiguous beside a size of 0"
            tracer.require(sym.at_least(given, rests), message)
        message = "{0} elements do not divide into parts of {1}"
        divides = sym.either(sym.equal(rests, 0), sym.equal(quotient * given, count))
        tracer.require(divides, message, count, given)
        sizes = [
            checked_size(tracer, sym.select(rest, quotient, size))
            for rest, size in zip(is_rest, sizes, strict=True)
        ]
    if rests != 1:
        message = "{0} elements cannot take a shape that has {1}"
        tracer.require_equal(count, sym.product(sizes), message)
    return view(x, sizes)


def merge_trailing(x: Tensor, axis: int) -> Tensor:
    """`x` with the axes from `axis` on as one."""
    return view(x, (*x.shape[:axis], sym.product(x.shape[axis:])))


def unsqueeze(x: Tensor, axes: Sequence[int]) -> Tensor:
    """`axes` are positions in the result."""
    rank, sizes = x.rank + len(axes), iter(x.shape)
    new = distinct_axes(axes, rank)
    return view(x, [1 if axis in new else next(sizes) for axis in range(rank)])


def squeeze(x: Tensor, axes: Sequence[int]) -> Tensor:
    gone = distinct_axes(axes, x.rank)
    for axis in gone:
        x.tracer.require_equal(x.shape[axis], 1, f"axis {axis} of size {{0}} cannot be squeezed")
    return view(x, [size for axis, size in enumerate(x.shape) if axis not in gone])


def transpose(x: Tensor, axes: Sequence[int]) -> Tensor:
    if len(axes) != x.rank:
        raise ShapeError(f"{list(axes)} is not a permutation of the axes of {x.type}")
    order = distinct_axes(axes, x.rank)
    return x if order == tuple(range(x.rank)) else x.apply(Transpose(order))


def move_axis(x: Tensor, source: int, destination: int) -> Tensor:
    order = [axis for axis in range(x.rank) if axis != x.axis(source)]
    order.insert(x.axis(destination), x.axis(source))
    return transpose(x, order)


def aligned(x: Tensor, shape: Shape) -> Tensor:
    """`x` as an operand that broadcasts to `shape`, and is required not to widen it."""
    return Tensor(x.tracer, align(x.tracer, x.value, shape))


def broadcast_to(x: Tensor, shape: Shape) -> Tensor:
    x = aligned(x, shape)
    return x if x.shape == shape else x.apply(Broadcast(shape))


def with_common_sizes(tensors: Sequence[Tensor]) -> Sequence[Tensor]:
    """Operands of one formula. If many open sizes meet on an axis, they get one symbol for it.

    Broadcasting them pair by pair would give each step a longer formula, and a kernel of its own.
    """
    tracer, shape = tensors[0].tracer, broadcast_shapes([x.shape for x in tensors])
    named = tuple(tracer.name_size(dim) if _joins_many_sizes(dim) else dim for dim in shape)
    return tensors if named == shape else [aligned(x, named) for x in tensors]


def _joins_many_sizes(dim: Dim) -> bool:
    sizes = dim.args if isinstance(dim, Apply) and dim.operator is Operator.BROADCAST else ()
    return len(sizes) > _MAX_OPEN_SIZES


def expand(x: Tensor, shape: Sequence[Dim]) -> Tensor:
    """`x` broadcast against `shape`: a size of 1 in either gives way to the other."""
    sizes = tuple(checked_size(x.tracer, dim) for dim in shape)
    result = broadcast_shapes([x.shape, sizes])
    for size, target in zip(reversed(sizes), reversed(result), strict=False):
        fits = sym.either(sym.equal(size, 1), sym.equal(size, target))
        x.tracer.require(fits, "sizes {0} and {1} do not broadcast", size, target)
    return broadcast_to(x, result)


def tile(x: Tensor, repeats: Sequence[Dim]) -> Tensor:
    if len(repeats) != x.rank:
        raise ShapeError(f"{x.type} needs {x.rank} repeat counts, not {len(repeats)}")
    counts = [checked_size(x.tracer, count) for count in repeats]
    single: list[Dim] = []
    repeated: list[Dim] = []
    for count, size in zip(counts, x.shape, strict=True):
        single += [size] if 1 in (count, size) else [1, size]
        repeated += [count * size] if 1 in (count, size) else [count, size]
    copies = broadcast_to(view(x, single), tuple(repeated))
    return view(copies, [count * size for count, size in zip(counts, x.shape, strict=True)])


def concat(tensors: Sequence[Tensor], axis: int) -> Tensor:
    first, *others = tensors
    axis, shape = first.axis(axis), list(first.shape)
    for x in others:
        if x.rank != first.rank:
            raise ShapeError(f"{first.type} and {x.type} differ in rank")
        for other in range(x.rank):
            if other != axis:
                message = f"tensors with {{0}} and {{1}} on axis {other} cannot be joined"
                shape[other] = x.tracer.require_equal(shape[other], x.shape[other], message)
    pieces = [view(x, (*shape[:axis], x.shape[axis], *shape[axis + 1 :])) for x in tensors]
    head, *tail = [x for x in pieces if x.shape[axis] != 0] or pieces[:1]
    return with_short_sizes(head.apply(Concat(axis), *tail)) if tail else head


def stack(tensors: Sequence[Tensor], axis: int) -> Tensor:
    """Tensors of one shape, side by side along the new `axis`."""
    first = tensors[0]
    pieces = [conform(x, first.shape, "a tensor to be stacked") for x in tensors]
    return concat([unsqueeze(x, [axis]) for x in pieces], axis)
