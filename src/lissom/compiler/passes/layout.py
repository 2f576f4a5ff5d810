"""Moves transposes toward the results, where they meet their inverses and cancel.

Frontends wrap each channels-last convolution and pool in a pair of transposes. After this pass a
network stays channels-last from its first convolution to its last.
"""

from __future__ import annotations

from collections.abc import Sequence

from lissom.compiler.graph.builder import Builder, Rule
from lissom.compiler.graph.ir import Value
from lissom.compiler.graph.structure import Constant
from lissom.compiler.ops import Cast, Concat, Elementwise, Gather, Pad, Reduce, Slice, Transpose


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
    # Along the last axis a reduction fuses with its neighbours, which beats saving a transpose.
    if not isinstance(x.op, Transpose) or op.axes == (x.rank - 1,):
        return None
    axes = tuple(sorted(x.op.axes[axis] for axis in op.axes))
    return builder.emit(x.op, builder.emit(Reduce(op.reducer, axes), *x.inputs))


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
    (Pad, _pad),
    (Slice, _slice),
    (Gather, _gather),
)
