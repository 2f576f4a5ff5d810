"""Caches of keys or values, `[batch, heads, capacity, features]`, with a length for each entry."""

from __future__ import annotations

from lissom.compiler import sym
from lissom.compiler.sym import Dim
from lissom.frontend.tensors.arithmetic import where
from lissom.frontend.tensors.creation import iota
from lissom.frontend.tensors.indexing import pad, take_coordinates
from lissom.frontend.tensors.shaping import conform, move_axis, unsqueeze
from lissom.frontend.tensors.sizes import size_scalar
from lissom.frontend.tensors.tensor import Tensor


def shifted(x: Tensor, starts: Tensor, count: Dim) -> Tensor:
    """For each entry, `count` rows from its own start on, with zeros where `x` has none."""
    wanted = iota(x.tracer, count) + unsqueeze(starts, [1])
    length = size_scalar(x.tracer, x.shape[2])
    rows = pad(move_axis(x, 2, 1), [0] * 4, [0, 1, 0, 0], x.scalar(0))
    sources = where((wanted >= 0) & (wanted < length), wanted, length)
    return move_axis(take_coordinates(rows, unsqueeze(sources, [2]), 1), 1, 2)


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
