"""Results whose size depends on data."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from lissom.compiler import sym
from lissom.compiler.loop.scalar import BOOL, I64, Fn
from lissom.compiler.ops import Compact
from lissom.compiler.sym import Dim, Shape
from lissom.frontend.diagnostics import ShapeError
from lissom.frontend.tensors.arithmetic import equal, is_nan
from lissom.frontend.tensors.control import scan
from lissom.frontend.tensors.creation import full, iota
from lissom.frontend.tensors.cumulative import running_sum
from lissom.frontend.tensors.indexing import narrow, pad, take
from lissom.frontend.tensors.reductions import reduce, total
from lissom.frontend.tensors.scattering import put
from lissom.frontend.tensors.shaping import concat, move_axis, ravel, stack, view
from lissom.frontend.tensors.sizes import checked_size, read_elements, size_scalar, size_vector
from lissom.frontend.tensors.sorting import argsort
from lissom.frontend.tensors.tensor import Tensor, constant


def flat_nonzero(x: Tensor) -> Tensor:
    """The row-major positions of the elements that are not 0."""
    mask = ravel(x).astype(BOOL)
    [count] = read_elements(total(mask.astype(I64), [0]))
    return mask.apply(Compact(checked_size(x.tracer, count)))


def nonzero(x: Tensor, axis: int = 0) -> Tensor:
    """The coordinates of the elements that are not 0, along `axis` of a matrix."""
    return coordinates(flat_nonzero(x), x.shape, axis)


def coordinates(flat: Tensor, shape: Shape, axis: int) -> Tensor:
    """The vector `flat` of row-major positions in `shape`, as coordinates along `axis`."""
    if not shape:
        return move_axis(full((0, *flat.shape), flat.scalar(0)), 0, axis)
    found = []
    for size in reversed(shape[1:]):
        divisor = size_scalar(flat.tracer, sym.maximum(size, 1))
        quotient = flat / divisor
        found.append(flat - quotient * divisor)
        flat = quotient
    return stack([flat, *reversed(found)], axis)


def compress(x: Tensor, mask: Tensor, axis: int) -> Tensor:
    """The slices along `axis` at which the vector `mask`, which may be shorter, is true."""
    if mask.rank != 1:
        raise ShapeError(f"the condition must be a vector, not {mask.type}")
    length = sym.minimum(mask.shape[0], x.shape[x.axis(axis)])
    return take(x, flat_nonzero(narrow(mask, 0, 0, length)), axis)


class Distinct(NamedTuple):
    values: Tensor
    first_positions: Tensor
    inverse: Tensor
    """For each slice of the input, its position in `values`."""
    counts: Tensor


def unique(x: Tensor, axis: int, *, sort: bool = True, distinct_nans: bool = False) -> Distinct:
    """The distinct slices along `axis`, ascending or by first occurrence."""
    tracer, length = x.tracer, x.shape[x.axis(axis)]
    moved = move_axis(x, axis, 0)
    rows = view(moved, (length, sym.product(moved.shape[1:])))
    order = _lexicographic_order(rows)
    ordered = take(rows, order, 0)
    previous = pad(ordered, [1, 0], [-1, 0], x.scalar(0))
    same = equal(ordered, previous)
    if x.dtype.kind == "f" and not distinct_nans:
        same = same | (is_nan(ordered) & is_nan(previous))
    is_new = view(reduce(Fn.MAX, ~same, [1]), [length]) | equal(iota(tracer, length), 0)
    starts = flat_nonzero(is_new)
    [count] = starts.shape
    counts = narrow(concat([starts, size_vector(tracer, [length])], 0), 0, 1, count) - starts
    firsts, groups = take(order, starts, 0), running_sum(is_new.astype(I64), 0) - 1
    if not sort:
        by_occurrence = argsort(firsts, 0)
        firsts, counts = take(firsts, by_occurrence, 0), take(counts, by_occurrence, 0)
        groups = take(_placed(iota(tracer, count), by_occurrence), groups, 0)
    return Distinct(take(x, firsts, axis), firsts, _placed(groups, order), counts)


def _placed(values: Tensor, places: Tensor) -> Tensor:
    return put(full(values.shape, constant(values.tracer, 0, I64)), places, values, 0)


def _lexicographic_order(rows: Tensor) -> Tensor:
    """One stable sort for each column, from the last to the first."""
    length, width = rows.shape
    if width == 1:
        return argsort(view(rows, [length]), 0)

    def by_column(column: Dim, states: Sequence[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        keys = take(view(narrow(rows, 1, column, 1), [length]), states[0], 0)
        return [take(states[0], argsort(keys, 0), 0)], []

    start = iota(rows.tracer, length)
    return scan(rows.tracer, width, [start], by_column, reverse=True)[0][0]
