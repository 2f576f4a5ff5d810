"""Grouped-query attention: reads keys and values once, where an exporter has repeated them.

The query heads that share them become rows of one matrix, from the scores through to the result.
"""

from __future__ import annotations

import functools

from lissom.compiler import sym
from lissom.compiler.graph.builder import Builder, Rule
from lissom.compiler.graph.ir import Value
from lissom.compiler.ops import Broadcast, Cast, Elementwise, MatMul, Reduce, Reshape, Transpose

_MAX_STEPS = 24
"""The most operators between the scores and the attention weights."""


def _attention(builder: Builder, op: MatMul, weights: Value, values: Value) -> Value | None:
    distinct = _unrepeated(builder, values) if values.rank == 4 else None
    if distinct is None or weights.shape[1] != values.shape[1]:
        return None
    heads, shared, length = values.shape[1], distinct.shape[1], weights.shape[2]
    group = sym.floordiv(heads, shared)

    def as_rows(x: Value) -> Value:
        batch, own_heads, own_length, width = x.shape
        if own_heads == own_length == 1:
            return x
        outer = (batch, 1, 1) if own_heads == 1 else (batch, shared, group)
        split = builder.emit(Reshape((*outer, own_length, width)), x)
        full = builder.emit(Broadcast((*outer[:2], group, length, width)), split)
        return builder.emit(Reshape((*outer[:2], group * length, width)), full)

    @functools.cache
    def from_scores(x: Value, steps: int) -> Value | None:
        if steps == 0 or x.shape[1:3] != (heads, length):
            return None
        if isinstance(x.op, MatMul):
            queries, keys = x.inputs[0], _unrepeated(builder, x.inputs[1])
            fits = keys and (queries.shape[1], keys.shape[1]) == (heads, shared)
            return builder.emit(x.op, as_rows(queries), keys) if keys and fits else None
        if isinstance(x.op, Elementwise | Cast) or (isinstance(x.op, Reduce) and x.op.axes == (3,)):
            folded = [from_scores(y, steps - 1) for y in x.inputs]
            if any(folded):
                pairs = zip(folded, x.inputs, strict=True)
                return builder.emit(x.op, *(new or as_rows(old) for new, old in pairs))
        return None

    if (rows := from_scores(weights, _MAX_STEPS)) is None:
        return None
    shape = op.infer(weights.tensor, values.tensor).shape
    return builder.emit(Reshape(shape), builder.emit(op, rows, distinct))


def _unrepeated(builder: Builder, x: Value, steps: int = 4) -> Value | None:
    """`x`, of `[batch, heads, m, n]`, with one head for each run of heads that are copies."""
    op = x.op
    if isinstance(op, Reshape) and isinstance(x.inputs[0].op, Broadcast):
        [source], full = x.inputs[0].inputs, x.inputs[0].shape
        shape = (x.shape[0], full[1], *x.shape[2:]) if len(full) == 5 else ()
        is_repeat = shape == (*full[:2], *full[3:]) and source.shape == (*shape[:2], 1, *shape[2:])
        is_counted = is_repeat and all(isinstance(n, int) and n > 0 for n in full[1:3])
        return builder.emit(Reshape(shape), source) if is_counted else None
    keeps_heads = op == Transpose((0, 1, 3, 2)) or isinstance(op, Elementwise | Cast)
    if op is None or not keeps_heads or steps == 0:
        return None
    parts = [y if y.shape[1] == 1 else _unrepeated(builder, y, steps - 1) for y in x.inputs]
    found = [y for y in parts if y]
    is_alike = len(found) == len(parts) and len({y.shape[1] for y in found} - {1}) <= 1
    return builder.emit(op, *found) if is_alike and x.shape[1] != 1 else None


GROUPED_QUERY: tuple[Rule, ...] = ((MatMul, _attention),)
