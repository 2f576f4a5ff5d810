"""Row-major index arithmetic."""

from __future__ import annotations

from collections.abc import Sequence

from lissom.compiler.sym.algebra import floordiv
from lissom.compiler.sym.expr import Dim, Shape, Symbol, product


def index_symbol(name: str, extent: Dim) -> Symbol:
    """A symbol that ranges over `range(extent)`."""
    return Symbol(name, 0, 0 if extent == 0 else extent - 1)


def flatten(index: Sequence[Dim], shape: Sequence[Dim]) -> Dim:
    flat: Dim = 0
    for position, extent in zip(index, shape, strict=True):
        flat = flat * extent + position
    return flat


def unflatten(flat: Dim, shape: Sequence[Dim]) -> Shape:
    """The inverse of `flatten`, for a `flat` that lies within the shape."""
    index: list[Dim] = []
    outer: Dim = 0
    for axis, extent in enumerate(shape):
        if extent == 1:
            index.append(0)
            continue
        quotient = floordiv(flat, product(shape[axis + 1 :]))
        index.append(quotient - outer * extent)
        outer = quotient
    return tuple(index)


def reshape_index(index: Sequence[Dim], shape: Shape, new_shape: Shape) -> Shape:
    """Where the element at `index` of `shape` lands in `new_shape`, which has as many elements.

    Axes that the shapes share at either end keep their index, so no division is needed there. Two
    sizes with different formulas are also equal if the rest of both shapes holds as many elements.
    """
    shortest = min(len(shape), len(new_shape))
    head = 0
    while head < shortest and shape[head] == new_shape[head]:
        head += 1
    tail = 0
    while head + tail < shortest and (
        shape[-1 - tail] == new_shape[-1 - tail]
        or product(shape[head : -1 - tail]) == product(new_shape[head : -1 - tail])
    ):
        tail += 1
    end, new_end = len(shape) - tail, len(new_shape) - tail
    middle = unflatten(flatten(index[head:end], shape[head:end]), new_shape[head:new_end])
    return (*index[:head], *middle, *index[end:])
