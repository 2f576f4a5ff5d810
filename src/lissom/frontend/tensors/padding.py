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
    # The last axis is gathered element by element, so it goes first, while it has fewest rows.
    for axis in reversed(range(x.rank)):
        if (before[axis], after[axis]) != (0, 0):
            x = _pad_axis(x, axis, clamp_index(before[axis]), clamp_index(after[axis]), source)
    return x


def _pad_axis(x: Tensor, axis: int, before: Dim, after: Dim, source: IndexMap) -> Tensor:
    tracer = x.tracer
    length = checked_size(tracer, x.shape[axis] + sym.minimum(before, 0) + sym.minimum(after, 0))
    x = narrow(x, axis, checked_size(tracer, sym.maximum(-before, 0)), length)
    before, after = (checked_size(tracer, sym.maximum(amount, 0)) for amount in (before, after))
    can_copy = sym.either(sym.at_least(length, 1), sym.at_least(0, before + after))
    tracer.require(can_copy, f"axis {axis} is empty, so it has no elements to pad with")

    def margin(start: Dim, count: Dim) -> list[Tensor]:
        if count == 0:
            return []
        outside = iota(tracer, count) + size_scalar(tracer, start)
        return [take(x, source(outside, length), axis)]

    return concat([*margin(-before, before), x, *margin(length, after)], axis)
