"""Padding with copies of a tensor's own elements."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeAlias

from lissom.compiler import sym
from lissom.compiler.sym import Dim
from lissom.frontend.tensors.arithmetic import clip, minimum, remainder
from lissom.frontend.tensors.creation import iota
from lissom.frontend.tensors.indexing import narrow, take
from lissom.frontend.tensors.shaping import concat
from lissom.frontend.tensors.sizes import checked_size, clamp_index, size_scalar
from lissom.frontend.tensors.tensor import Tensor

IndexMap: TypeAlias = Callable[[Tensor, Dim], Tensor]
"""Maps positions outside an axis, and its length, to the positions that they copy."""


def edge(outside: Tensor, length: Dim) -> Tensor:
    return clip(outside, 0, size_scalar(outside.tracer, length - 1))


def wrap(outside: Tensor, length: Dim) -> Tensor:
    return remainder(outside, size_scalar(outside.tracer, sym.maximum(length, 1)))


def reflect(outside: Tensor, length: Dim) -> Tensor:
    """The first and last elements are the mirrors, and are not repeated."""
    period = size_scalar(outside.tracer, sym.maximum(2 * length - 2, 1))
    phase = remainder(outside, period)
    return minimum(phase, period - phase)


def pad_with_copies(
    x: Tensor, before: Sequence[Dim], after: Sequence[Dim], source: IndexMap
) -> Tensor:
    """A negative amount removes elements, before any are copied."""
    amounts: dict[int, tuple[Dim, Dim]] = {}
    for axis in range(x.rank):
        if (before[axis], after[axis]) != (0, 0):
            x, amounts[axis] = _crop(x, axis, clamp_index(before[axis]), clamp_index(after[axis]))
    if not amounts:
        return x

    def copied(axis: int, start: Dim, count: Dim) -> Tensor:
        return source(iota(x.tracer, count) + size_scalar(x.tracer, start), x.shape[axis])

    def margin(start: Dim, count: Dim) -> list[Tensor]:
        return [] if count == 0 else [take(x, copied(last, start, count), last)]

    # The last axis is joined from pieces, so that its middle is copied in vectors. Each piece
    # gathers whole rows along the other axes, and the result is written only once.
    last, (left, right) = amounts.popitem()
    pieces = [*margin(-left, left), x, *margin(x.shape[last], right)]
    for axis, (low, high) in amounts.items():
        if (low, high) != (0, 0):
            rows = copied(axis, -low, low + x.shape[axis] + high)
            pieces = [take(piece, rows, axis) for piece in pieces]
    return concat(pieces, last)


def _crop(x: Tensor, axis: int, before: Dim, after: Dim) -> tuple[Tensor, tuple[Dim, Dim]]:
    """Applies the negative amounts, and gives what is left of the two."""
    tracer = x.tracer
    length = checked_size(tracer, x.shape[axis] + sym.minimum(before, 0) + sym.minimum(after, 0))
    x = narrow(x, axis, checked_size(tracer, sym.maximum(-before, 0)), length)
    before, after = (checked_size(tracer, sym.maximum(amount, 0)) for amount in (before, after))
    can_copy = sym.either(sym.at_least(length, 1), sym.at_least(0, before + after))
    tracer.require(can_copy, f"axis {axis} is empty, so it has no elements to pad with")
    return x, (before, after)
