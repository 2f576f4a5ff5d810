"""Moves transposes toward the results, where they meet their inverses and cancel.

Frontends wrap each channels-last convolution and pool in a pair of transposes. After this pass a
network stays channels-last from its first convolution to its last.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from lissom.compiler import sym
from lissom.compiler.graph.builder import Builder, Rule
from lissom.compiler.graph.ir import Value
from lissom.compiler.graph.structure import Constant
from lissom.compiler.ops import (
    Cast,
    Concat,
    Elementwise,
    Gather,
    Pad,
    Reduce,
    Reshape,
    Slice,
    Transpose,
)
from lissom.compiler.sym import Shape


def _shared_transpose(inputs: Sequence[Value], candidates: Sequence[Value]) -> Transpose | None:
    """A transpose of one of `candidates` that can be undone on every input at no cost."""
    for candidate in candidates:
        transpose = candidate.op
        if isinstance(transpose, Transpose) and all(
            x.op == transpose
            or isinstance(x.op, Constant)
            or transpose.inverse.keeps_order(x.shape)
            for x in inputs
        ):
            return transpose
    return None


def _undo(builder: Builder, transpose: Transpose, inputs: Sequence[Value]) -> list[Value]:
    return [builder.emit(transpose.inverse, x) for x in inputs]


def _pointwise(builder: Builder, op: Elementwise | Cast, *inputs: Value) -> Value | None:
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


def _reduce(builder: Builder, op: Reduce, x: Value) -> Value | None:
    if not isinstance(x.op, Transpose):
        return None
    # Along rows that are rows in memory too, it fuses with its neighbours, which is worth more.
    if op.axes == (x.rank - 1,) == x.op.axes[-1:]:
        return None
    axes = tuple(sorted(x.op.axes[axis] for axis in op.axes))
    return builder.emit(x.op, builder.emit(Reduce(op.reducer, axes), *x.inputs))


def _reshape(builder: Builder, op: Reshape, x: Value) -> Value | None:
    """Possible where the axes that it merges were neighbours before the transpose too."""
    if not isinstance(x.op, Transpose) or (runs := matching_axis_groups(x.shape, op.shape)) is None:
        return None
    [source] = x.inputs
    long = [axis for axis, size in enumerate(source.shape) if size != 1]
    places = [[long.index(x.op.axes[axis]) for axis in old] for old, _ in runs]
    if any(b != a + 1 for run in places for a, b in itertools.pairwise(run)):
        return None
    moved = [axis for _, (_, new) in sorted(zip(places, runs, strict=True)) for axis in new]
    # An axis of size 1 keeps its place.
    rest = iter(moved)
    inverse = Transpose(tuple(next(rest) if a in moved else a for a in range(len(op.shape))))
    return builder.emit(inverse.inverse, builder.emit(Reshape(inverse.permute(op.shape)), source))


def matching_axis_groups(old: Shape, new: Shape) -> list[tuple[list[int], list[int]]] | None:
    """The axes longer than 1, in the shortest runs that hold the same elements in both shapes."""
    left, right = ([axis for axis, size in enumerate(shape) if size != 1] for shape in (old, new))
    runs = []
    while left and right and 0 not in old:
        lengths = itertools.product(range(1, len(left) + 1), range(1, len(right) + 1))
        for m, n in sorted(lengths, key=sum):
            if sym.product(old[a] for a in left[:m]) == sym.product(new[a] for a in right[:n]):
                runs.append((left[:m], right[:n]))
                left, right = left[m:], right[n:]
                break
        else:
            return None
    return None if left or right else runs


def _pad(builder: Builder, op: Pad, x: Value) -> Value | None:
    if not isinstance(x.op, Transpose):
        return None
    undo = x.op.inverse.permute
    return builder.emit(
        x.op, builder.emit(Pad(undo(op.before), undo(op.after), op.value), *x.inputs)
    )


def _slice(builder: Builder, op: Slice, x: Value) -> Value | None:
    if not isinstance(x.op, Transpose):
        return None
    undone = Slice(*map(x.op.inverse.permute, (op.starts, op.steps, op.shape)))
    return builder.emit(x.op, builder.emit(undone, *x.inputs))


def _gather(builder: Builder, op: Gather, x: Value, indices: Value) -> Value | None:
    if not isinstance(x.op, Transpose) or indices.rank != 1:
        return None
    return builder.emit(x.op, builder.emit(Gather(x.op.axes[op.axis]), *x.inputs, indices))


LAYOUT: tuple[Rule, ...] = (
    (Elementwise, _pointwise),
    (Cast, _pointwise),
    (Concat, _concat),
    (Reduce, _reduce),
    (Reshape, _reshape),
    (Pad, _pad),
    (Slice, _slice),
    (Gather, _gather),
)
