"""Moves transposes toward the results, where they meet their inverses and cancel.

Frontends wrap each channels-last convolution and pool in a pair of transposes. After this pass a
network stays channels-last from its first convolution to its last.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import TypeAlias

from lissom.compiler import sym
from lissom.compiler.graph.builder import Builder, Rule
from lissom.compiler.graph.ir import Value
from lissom.compiler.graph.op import Op
from lissom.compiler.graph.structure import Constant
from lissom.compiler.ops import (
    Broadcast,
    Cast,
    Concat,
    Elementwise,
    Gather,
    Insert,
    Pad,
    Reduce,
    Reshape,
    Slice,
    Transpose,
)
from lissom.compiler.sym import Shape

_MAX_STEPS = 4
_VECTOR_LENGTH = 8
"""A shorter axis is not worth vectorising."""


def _shared_transpose(inputs: Sequence[Value], candidates: Sequence[Value]) -> Transpose | None:
    """A transpose of one of `candidates` that can be undone on every input at no cost."""
    for candidate in candidates:
        transpose = candidate.op
        if isinstance(transpose, Transpose) and all(
            x.op == transpose
            or isinstance(x.op, Constant)
            or _is_made_of_vectors(x, transpose.inverse, _MAX_STEPS)
            for x in inputs
        ):
            return transpose
    return None


def _is_made_of_vectors(x: Value, transpose: Transpose, steps: int) -> bool:
    """Whether `x` is only stretched from values whose elements `transpose` leaves in order."""
    return transpose.keeps_order(x.shape) or (
        steps > 0
        and isinstance(x.op, Broadcast | Cast | Elementwise)
        and all(_is_made_of_vectors(y, transpose, steps - 1) for y in x.inputs)
    )


def _undo(builder: Builder, transpose: Transpose, inputs: Sequence[Value]) -> list[Value]:
    inverse = transpose.inverse

    def undone(x: Value) -> Value:
        if inverse.keeps_order(x.shape) or not isinstance(x.op, Broadcast | Cast | Elementwise):
            return builder.emit(inverse, x)
        op = Broadcast(inverse.permute(x.shape)) if isinstance(x.op, Broadcast) else x.op
        return builder.emit(op, *map(undone, x.inputs))

    return [undone(x) for x in inputs]


def transpose_after_pointwise(
    builder: Builder, op: Elementwise | Cast, *inputs: Value
) -> Value | None:
    if not any(isinstance(x.op, Transpose) for x in inputs):
        return None
    shape = op.infer(*(x.tensor for x in inputs)).shape
    transpose = _shared_transpose(inputs, [x for x in inputs if x.shape == shape])
    if transpose is None:
        return None
    return builder.emit(transpose, builder.emit(op, *_undo(builder, transpose, inputs)))


def _concat(builder: Builder, op: Concat, *inputs: Value) -> Value | None:
    transpose = _shared_transpose(inputs, inputs)
    if transpose is None:
        return None
    joined = builder.emit(Concat(transpose.axes[op.axis]), *_undo(builder, transpose, inputs))
    return builder.emit(transpose, joined)


def _insert(builder: Builder, op: Insert, x: Value, piece: Value) -> Value | None:
    if (transpose := _shared_transpose([x, piece], [x])) is None:
        return None
    moved = Insert(*map(transpose.inverse.permute, (op.starts, op.shape)))
    return builder.emit(transpose, builder.emit(moved, *_undo(builder, transpose, [x, piece])))


def _by_axes(builder: Builder, op: Op, x: Value, *indices: Value) -> Value | None:
    """An operator that keeps its input's axes can run first, with its attributes permuted."""
    if not isinstance(x.op, Transpose):
        return None
    axes, undo = x.op.axes, x.op.inverse.permute
    match op:
        # A reduction of rows that are contiguous fuses with its neighbours, which is worth more.
        case Reduce() if not op.axes == (x.rank - 1,) == axes[-1:]:
            op = Reduce(op.reducer, tuple(sorted(axes[axis] for axis in op.axes)))
        case Pad():
            op = Pad(undo(op.before), undo(op.after), op.value)
        case Slice():
            op = Slice(undo(op.starts), undo(op.steps), undo(op.shape))
        # Only the kind that stands in for a check, between sizes that are probably equal.
        case Broadcast() if all(
            new == 1 for old, new in zip(x.shape, op.shape, strict=True) if old == 1
        ):
            op = Broadcast(undo(op.shape))
        case Gather() if indices[0].rank == 1:
            op = Gather(axes[op.axis])
        case _:
            return None
    return builder.emit(x.op, builder.emit(op, *x.inputs, *indices))


def _reduce_all(builder: Builder, op: Reduce, x: Value) -> Value | None:
    """The order of the elements means nothing to a reduction of all of them."""
    if not isinstance(x.op, Reshape) or op.infer(x.tensor).size != 1:
        return None
    [source] = x.inputs
    if not isinstance(source.op, Transpose):
        return None
    return builder.emit(op, builder.emit(x.op, *source.inputs))


def _reshape(builder: Builder, op: Reshape, x: Value) -> Value | None:
    """Possible if the axes that it merges were also adjacent before the transpose.

    If they were in another order, as in a channel shuffle, only that part of the transpose stays.
    """
    if not isinstance(x.op, Transpose) or (runs := _axis_groups(x.shape, op.shape)) is None:
        return None
    [source] = x.inputs
    long = [axis for axis, size in enumerate(source.shape) if size != 1]
    places = [[long.index(x.op.axes[axis]) for axis in old] for old, _ in runs]
    if any(max(run) - min(run) >= len(run) for run in places):
        return _with_vector_axis_last(builder, op, x, runs)
    if any(run != sorted(run) for run in places):
        if sorted(runs) == [run for _, run in sorted(zip(places, runs, strict=True))]:
            return None
        order = (long[place] for run in sorted(places) for place in run)
        within = Transpose(tuple(next(order) if a in long else a for a in range(x.rank)))
        source = builder.emit(within, source)
    moved = [axis for _, (_, new) in sorted(zip(places, runs, strict=True)) for axis in new]
    # An axis of size 1 keeps its place.
    rest = iter(moved)
    inverse = Transpose(tuple(next(rest) if a in moved else a for a in range(len(op.shape))))
    return builder.emit(inverse.inverse, builder.emit(Reshape(inverse.permute(op.shape)), source))


def _with_vector_axis_last(
    builder: Builder, op: Reshape, x: Value, runs: _AxisGroups
) -> Value | None:
    """Interleaves axes, as a pixel shuffle does, in a layout that keeps the channels last."""
    assert isinstance(x.op, Transpose)
    long = [axis for axis, size in enumerate(x.shape) if sym.bounds(size)[1] >= _VECTOR_LENGTH]
    innermost = max(long, key=x.op.axes.__getitem__, default=None)
    last = max(runs)
    old, new = next((run for run in runs if innermost in run[0]), last)
    if (old, new) == last or len(new) != 1 or innermost != max({*old} & {*long}):
        return None
    if len(old) == len(last[0]) == 1:
        return None  # Only batch axes merge, and the model may well want its rows as they are.
    before, after = _to_end(old, x.rank), _to_end(new, len(op.shape))
    merged = builder.emit(Reshape(after.permute(op.shape)), builder.emit(before, x))
    return builder.emit(after.inverse, merged)


def _to_end(axes: Sequence[int], rank: int) -> Transpose:
    return Transpose((*(axis for axis in range(rank) if axis not in axes), *axes))


_AxisGroups: TypeAlias = list[tuple[list[int], list[int]]]


def matching_axis_groups(old: Shape, new: Shape) -> _AxisGroups | None:
    """Pairs the smallest groups of axes, ignoring size 1, that provably hold the same elements."""
    groups, left, right = _leading_groups(old, new)
    return None if left or right else groups


def _axis_groups(old: Shape, new: Shape) -> _AxisGroups | None:
    """As `matching_axis_groups`, but the axes that cannot be matched make one more group.

    They must hold the same elements too. This is the usual case where a skip connection joins an
    upsampled image, whose sizes have other formulas.
    """
    groups, left, right = _leading_groups(old, new)
    while len(left) > 1 and len(right) > 1 and old[left[-1]] == new[right[-1]]:
        groups.append(([left.pop()], [right.pop()]))
    if left and right and 0 not in old:
        return [*groups, (left, right)]
    return None if left or right else groups


def _leading_groups(old: Shape, new: Shape) -> tuple[_AxisGroups, list[int], list[int]]:
    """The groups that match from the first axis on, and the axes of each shape that remain."""
    left, right = ([axis for axis, size in enumerate(shape) if size != 1] for shape in (old, new))
    groups = []
    while left and right and 0 not in old:
        lengths = itertools.product(range(1, len(left) + 1), range(1, len(right) + 1))
        for m, n in sorted(lengths, key=sum):
            if sym.product(old[a] for a in left[:m]) == sym.product(new[a] for a in right[:n]):
                groups.append((left[:m], right[:n]))
                left, right = left[m:], right[n:]
                break
        else:
            break
    return groups, left, right


LAYOUT: tuple[Rule, ...] = (
    (Elementwise | Cast, transpose_after_pointwise),
    (Concat, _concat),
    (Insert, _insert),
    (Reshape, _reshape),
    (Reduce, _reduce_all),
    (Broadcast | Reduce | Pad | Slice | Gather, _by_axes),
)
