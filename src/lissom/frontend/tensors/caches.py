"""Caches of keys or values, `[batch, heads, capacity, features]`, with a length for each entry."""

from __future__ import annotations

from lissom.compiler import sym
from lissom.compiler.graph.structure import IsDonated
from lissom.compiler.loop.scalar import Fn
from lissom.compiler.ops import Insert
from lissom.compiler.sym import Dim, Symbol
from lissom.frontend.tensors.arithmetic import where
from lissom.frontend.tensors.creation import iota
from lissom.frontend.tensors.indexing import narrow, pad, take_coordinates
from lissom.frontend.tensors.reductions import reduce
from lissom.frontend.tensors.shaping import conform, move_axis, unsqueeze
from lissom.frontend.tensors.sizes import checked_size, read_elements, size_scalar
from lissom.frontend.tensors.tensor import Tensor


def shifted(x: Tensor, starts: Tensor, count: Dim) -> Tensor:
    """For each entry, `count` rows from its own start on, with zeros where `x` has none."""
    wanted = iota(x.tracer, count) + unsqueeze(starts, [1])
    length = size_scalar(x.tracer, x.shape[2])
    rows = pad(move_axis(x, 2, 1), [0] * 4, [0, 1, 0, 0], x.scalar(0))
    sources = where((wanted >= 0) & (wanted < length), wanted, length)
    return move_axis(take_coordinates(rows, unsqueeze(sources, [2]), 1), 1, 2)


def updated(cache: Tensor, kept: Tensor, new: Tensor, total: Dim) -> Tensor:
    """`appended`, for a cache that grows to `total` rows if it is shorter. `kept` fits in both.

    Only the rows from the least of `kept` on are written. As in ONNX Runtime, the rows of a donated
    cache stay as they are from `total` on.
    """
    tracer, room = cache.tracer, cache.shape[cache.axis(2)]
    capacity, is_donated = sym.maximum(room, total), _is_donated(cache)
    cache = conform(cache, (*new.shape[:2], room, new.shape[3]), "the cache")
    # The bounds only matter for an empty batch.
    [least], [most] = (read_elements(reduce(fn, kept, [0])) for fn in (Fn.MIN, Fn.MAX))
    start = checked_size(tracer, sym.minimum(least, room, total))
    ragged = checked_size(tracer, sym.maximum(most, start) - start)
    count = sym.maximum(sym.select(is_donated, total, capacity) - start, ragged)
    old = narrow(cache, 2, start, ragged).astype(new.dtype)
    rows = appended(old, kept - size_scalar(tracer, start), new, count).astype(cache.dtype)
    return cache.apply(Insert((0, 0, start, 0), (*cache.shape[:2], capacity, new.shape[3])), rows)


def _is_donated(x: Tensor) -> Dim:
    if x.value.node is not None:
        return 0
    symbol = Symbol(x.tracer.fresh_name(), 0, 1)
    x.tracer.builder.emit_node(IsDonated(symbol), [x.value])
    return symbol


def appended(cache: Tensor | None, kept: Tensor, new: Tensor, capacity: Dim) -> Tensor:
    """For each entry, its number of `kept` rows of `cache`, then the `new` ones, then zeros."""
    placed = shifted(new, -kept, capacity)
    if cache is None:
        return placed
    length = cache.shape[cache.axis(2)]
    cache = conform(cache, (*new.shape[:2], length, new.shape[3]), "the cache")
    cache = pad(cache, [0] * 4, [0, 0, sym.maximum(capacity - length, 0), 0], cache.scalar(0))
    is_old = unsqueeze(iota(new.tracer, capacity), [1]) < unsqueeze(kept, [1, 2, 3])
    return where(is_old, conform(cache, placed.shape, "the cache"), placed)
