"""Orders elements by comparisons and reductions alone. NaN is larger than every number."""

from __future__ import annotations

from lissom.compiler import sym
from lissom.compiler.loop.scalar import I64, Fn, identity
from lissom.compiler.ops import Iota
from lissom.compiler.sym import Dim
from lissom.frontend.tensors.arithmetic import equal, is_nan, where
from lissom.frontend.tensors.creation import positions
from lissom.frontend.tensors.reductions import reduce, total
from lissom.frontend.tensors.shaping import concat, move_axis, squeeze, unsqueeze
from lissom.frontend.tensors.sizes import checked_size
from lissom.frontend.tensors.tensor import Tensor, emit

_MAX_SEARCHES = 16
"""Each search for the next largest element is code of its own."""


def argsort(x: Tensor, axis: int) -> Tensor:
    """Stable. It compares all pairs, so its time is quadratic in the length."""
    return _first_in_order(x, x.shape[x.axis(axis)], axis, descending=False)


def positions_of_largest(x: Tensor, count: Dim, axis: int) -> Tensor:
    """The largest comes first, and so does the first of equal elements."""
    tracer, length = x.tracer, x.shape[x.axis(axis)]
    count = checked_size(tracer, count)
    message = "an axis of size {0} has no {1} largest elements"
    tracer.require(sym.at_least(length, count), message, length, count)
    if not isinstance(count, int) or not 0 < count <= _MAX_SEARCHES:
        return _first_in_order(x, count, axis, descending=True)
    places, lowest = positions(x, axis), identity(Fn.MAX, x.dtype).value
    free, found = places >= 0, []
    for _ in range(count):
        is_peak = equal(x, reduce(Fn.MAX, where(free, x, lowest), [axis])) | is_nan(x)
        found.append(reduce(Fn.MIN, where(free & is_peak, places, sym.MAX_SIZE), [axis]))
        free = free & ~equal(places, found[-1])
    return concat(found, axis)


def _first_in_order(x: Tensor, count: Dim, axis: int, *, descending: bool) -> Tensor:
    """An element's rank is the number of those that come before it."""
    rows = move_axis(x, axis, -1)
    this, other = unsqueeze(rows, [-1]), unsqueeze(rows, [-2])
    low, high = (this, other) if descending else (other, this)
    is_earlier = positions(other, -1) < positions(this, -2)
    precedes = _less(low, high) | (is_earlier & ~_less(high, low))
    ranks = unsqueeze(squeeze(total(precedes.astype(I64), [-1]), [-1]), [-2])
    wanted = unsqueeze(emit(x.tracer, Iota(count)), [-1])
    order = total(where(equal(ranks, wanted), positions(ranks, -1), 0), [-1])
    return move_axis(squeeze(order, [-1]), -1, axis)


def _less(a: Tensor, b: Tensor) -> Tensor:
    return (a < b) | (is_nan(b) & ~is_nan(a)) if a.dtype.kind == "f" else a < b
