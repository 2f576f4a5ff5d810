"""Removes and merges data movement. No rule here changes a result by a single bit."""

from __future__ import annotations

import dataclasses
import operator
from collections.abc import Sequence

from lissom.compiler.graph.builder import Builder, Rule
from lissom.compiler.graph.ir import Value
from lissom.compiler.graph.structure import Constant
from lissom.compiler.ops import (
    Broadcast,
    Cast,
    Concat,
    Conv,
    Elementwise,
    Gather,
    Pad,
    Reshape,
    Slice,
    Transpose,
)

_MAX_PIECES = 32
"""Each piece of a concatenation gets its own loops, so longer ones are split into a tree."""
_MAX_DECODING_STEPS = 7


def _reshape(builder: Builder, op: Reshape, x: Value) -> Value | None:
    if x.shape == op.shape:
        return x
    return builder.emit(op, *x.inputs) if isinstance(x.op, Reshape) else None


def _transpose(builder: Builder, op: Transpose, x: Value) -> Value | None:
    if op.keeps_order(x.shape):
        return builder.emit(Reshape(op.permute(x.shape)), x)
    if isinstance(x.op, Transpose):
        return builder.emit(Transpose(tuple(x.op.axes[axis] for axis in op.axes)), *x.inputs)
    return None


def _slice(builder: Builder, op: Slice, x: Value) -> Value | None:
    if op.shape == x.shape and all(step == 1 for step in op.steps):
        return x
    if isinstance(x.op, Slice):
        steps = tuple(map(operator.mul, x.op.steps, op.steps))
        return builder.emit(Slice(x.op.source(op.starts), steps, op.shape), *x.inputs)
    return None


def _unchanged(builder: Builder, op: Broadcast | Cast | Pad, x: Value) -> Value | None:
    return x if op.infer(x.tensor) == x.tensor else None


def _concat(builder: Builder, op: Concat, *inputs: Value) -> Value | None:
    filled = [x for x in inputs if x.shape[op.axis] != 0] or inputs[:1]
    filled = _rejoined(builder, op.axis, filled)
    if len(filled) == 1:
        return filled[0]
    if len(filled) > _MAX_PIECES:
        runs = [filled[start : start + _MAX_PIECES] for start in range(0, len(filled), _MAX_PIECES)]
        return builder.emit(op, *(builder.emit(op, *run) for run in runs))
    return builder.emit(op, *filled) if len(filled) < len(inputs) else None


def _rejoined(builder: Builder, axis: int, pieces: Sequence[Value]) -> list[Value]:
    """Makes one slice of those that were neighbours before a split."""
    joined = [pieces[0]]
    for piece in pieces[1:]:
        last, op = joined[-1].op, piece.op
        if isinstance(last, Slice) and isinstance(op, Slice) and piece.inputs == joined[-1].inputs:
            end = last.source(tuple(size * (n == axis) for n, size in enumerate(last.shape)))
            if (end, last.steps) == (op.starts, op.steps):
                shape = Concat(axis).infer(joined[-1].tensor, piece.tensor).shape
                joined[-1] = builder.emit(Slice(last.starts, last.steps, shape), *piece.inputs)
                continue
        joined.append(piece)
    return joined


def _broadcast_last(builder: Builder, op: Elementwise | Cast, *inputs: Value) -> Value | None:
    """Computes on the small tensors, such as a mask, and broadcasts the result."""
    narrow = tuple(map(_before_broadcast, inputs))
    if narrow == inputs or op.may_fail(*(types := [x.tensor for x in inputs])):
        return None
    return builder.emit(Broadcast(op.infer(*types).shape), builder.emit(op, *narrow))


def _before_broadcast(x: Value) -> Value:
    if isinstance(x.op, Broadcast):
        [source] = x.inputs
        if all(old in (1, new) for old, new in zip(source.shape, x.shape, strict=True)):
            return source
    return x


def _pad_in_conv(builder: Builder, op: Conv, x: Value, weights: Value) -> Value | None:
    pad = x.op
    if not isinstance(pad, Pad) or pad.value != 0:
        return None
    if any(amounts[axis] != 0 for amounts in (pad.before, pad.after) for axis in (0, -1)):
        return None
    window = dataclasses.replace(
        op.window,
        before=tuple(map(operator.add, op.window.before, pad.before[1:-1])),
        after=tuple(map(operator.add, op.window.after, pad.after[1:-1])),
    )
    return builder.emit(Conv(window, op.groups), *x.inputs, weights)


def _gather_first(builder: Builder, op: Gather, x: Value, indices: Value) -> Value | None:
    """Gathers from a compressed table before decoding, so that only those rows are decoded."""
    if isinstance(x.op, Constant) or not _decodes_constants(x, _MAX_DECODING_STEPS):
        return None
    shape = op.infer(x.tensor, indices.tensor).shape
    if isinstance(x.op, Reshape):
        [source] = x.inputs
        if source.shape[: op.axis + 1] != x.shape[: op.axis + 1]:
            return None
        return builder.emit(Reshape(shape), builder.emit(op, source, indices))

    def rows(operand: Value) -> Value:
        if operand.shape[op.axis] == x.shape[op.axis]:
            return builder.emit(op, operand, indices)
        before, after = operand.shape[: op.axis], operand.shape[op.axis + 1 :]
        return builder.emit(Reshape((*before, *[1] * indices.rank, *after)), operand)

    assert isinstance(x.op, Elementwise | Cast)
    return builder.emit(x.op, *map(rows, x.inputs))


def _decodes_constants(x: Value, steps: int) -> bool:
    if steps == 0 or not isinstance(x.op, Elementwise | Cast | Reshape):
        return isinstance(x.op, Constant)
    is_total = not x.op.may_fail(*(operand.tensor for operand in x.inputs))
    return is_total and all(_decodes_constants(operand, steps - 1) for operand in x.inputs)


SIMPLIFY: tuple[Rule, ...] = (
    (Reshape, _reshape),
    (Transpose, _transpose),
    (Slice, _slice),
    (Broadcast | Cast | Pad, _unchanged),
    (Concat, _concat),
    (Elementwise | Cast, _broadcast_last),
    (Conv, _pad_in_conv),
    (Gather, _gather_first),
)
