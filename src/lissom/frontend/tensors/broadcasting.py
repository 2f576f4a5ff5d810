"""NumPy's broadcasting, for sizes that may only be known at run time."""

from __future__ import annotations

from collections.abc import Sequence

from lissom.compiler import sym
from lissom.compiler.graph.ir import Value
from lissom.compiler.ops import Broadcast, Reshape
from lissom.compiler.sym import Apply, Dim, Operator, Shape, Symbol
from lissom.frontend.diagnostics import ShapeError
from lissom.frontend.tensors.tracer import Tracer, escape


def with_rank(shape: Shape, rank: int) -> Shape:
    return (1,) * (rank - len(shape)) + shape


def broadcast_shapes(shapes: Sequence[Shape]) -> Shape:
    """The shape to which `shapes` broadcast, given that they do: `align` checks it."""
    rank = max(map(len, shapes))
    columns = zip(*(with_rank(shape, rank) for shape in shapes), strict=True)
    return tuple(sym.broadcast(*sizes) for sizes in columns)


def align(tracer: Tracer, value: Value, shape: Shape) -> Value:
    """`value` with the rank of `shape`, and along each axis its size or the number 1."""
    if value.rank > len(shape):
        raise ShapeError(f"{value.type} has too many axes to broadcast to {list(shape)}")
    given = with_rank(value.shape, len(shape))
    renamed = tuple(
        _check_axis(tracer, axis, size, target)
        for axis, (size, target) in enumerate(zip(given, shape, strict=True))
    )
    if renamed != value.shape:
        value = tracer.builder.emit(Reshape(renamed), value)
    stretched = tuple(1 if old == 1 else new for old, new in zip(renamed, shape, strict=True))
    return value if stretched == renamed else tracer.builder.emit(Broadcast(stretched), value)


def _check_axis(tracer: Tracer, axis: int, size: Dim, target: Dim) -> Dim:
    """Requires that `size` broadcasts to `target`. Gives `target` if it can only be equal to it."""
    if size in (1, target):
        return size
    if (cap := _cap(size, target)) is not None:
        named = isinstance(target, Symbol) and not target.name.startswith("?")
        subject = escape(str(target)) if named else f"the size of axis {axis}"
        message = subject + " is {0}, but the model allows at most {1}"
        tracer.require(sym.at_least(cap, target), message, target, cap)
        return target
    is_one = sym.equal(size, 1)
    message = f"sizes {{0}} and {{1}} do not broadcast on axis {axis}"
    tracer.require(sym.either(is_one, sym.equal(size, target)), message, size, target)
    return target if is_one == 0 or target == 1 else size


def _cap(size: Dim, target: Dim) -> Dim | None:
    """`cap` if `size` is `min(target, cap)`, and therefore 1 only when `target` is."""
    if isinstance(size, Apply) and size.operator is Operator.MIN and target in size.args:
        cap = sym.minimum(*(arg for arg in size.args if arg != target))
        if sym.bounds(cap)[0] > 1:
            return cap
    return None
