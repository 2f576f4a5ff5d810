"""Attention over `[batch, heads, length, features]`, written out. A pass makes one kernel of it."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from lissom.compiler import sym
from lissom.compiler.loop.scalar import BOOL, I64
from lissom.compiler.sym import Dim
from lissom.errors import CompileError
from lissom.frontend.diagnostics import ShapeError
from lissom.frontend.tensors.activations import tanh
from lissom.frontend.tensors.arithmetic import sqrt, where
from lissom.frontend.tensors.creation import positions
from lissom.frontend.tensors.indexing import narrow
from lissom.frontend.tensors.linear import matmul
from lissom.frontend.tensors.norms import softmax_or_zeros
from lissom.frontend.tensors.shaping import (
    aligned,
    broadcast_to,
    concat,
    conform,
    merge_trailing,
    move_axis,
    stack,
    unsqueeze,
    view,
)
from lissom.frontend.tensors.sizes import size_scalar
from lissom.frontend.tensors.tensor import Tensor
from lissom.frontend.tensors.tracer import Tracer


@dataclass(frozen=True)
class Band:
    """Query `i` sees the keys from `offset + i - before` to `offset + i + after`.

    None leaves a side open, so `Band(after=0)` is causality.
    """

    offset: Tensor | Dim = 0
    """A tensor holds integers, one for each entry of the batch."""
    before: int | None = None
    after: int | None = None


class AttentionResult(NamedTuple):
    """The result, and the scores after each step. Scores that are not used cost nothing."""

    result: Tensor
    scaled: Tensor
    capped: Tensor
    masked: Tensor
    weights: Tensor


def attend(
    queries: Tensor,
    keys: Tensor,
    values: Tensor,
    *,
    scale: float | None = None,
    soft_cap: float = 0,
    masks: Sequence[Tensor] = (),
    band: Band | None = None,
    sink: Tensor | None = None,
    lengths: Tensor | None = None,
) -> AttentionResult:
    """Neighbouring query heads may share one head of keys and values.

    `masks` broadcast to the scores: one of bools says which keys count, and any other is added.
    `sink` is the score, for each head, of one more key whose value is 0. A query that sees no key
    gives zeros. `lengths` has the number of keys in each entry of the batch: whatever lies after
    those is never used, as in a cache that has room to spare.
    """
    keys, values = _conform_heads(queries, keys, values)
    keys, values = (repeat_heads(x, queries.shape[1]) for x in (keys, values))
    scaled = matmul(queries, move_axis(keys, 2, 3)) * score_scale(queries, scale)
    capped = masked = tanh(scaled * (1 / soft_cap)) * soft_cap if soft_cap else scaled
    for mask in (aligned(mask, scaled.shape) for mask in masks):
        if mask.dtype == BOOL:
            masked = where(mask, masked, -math.inf)
        else:
            masked = masked + mask.astype(masked.dtype)
    if band is not None:
        masked = _within(band, masked)
    if lengths is not None:
        ends = unsqueeze(lengths.astype(I64), [1, 2, 3])
        masked = where(positions(masked, 3) < ends, masked, -math.inf)
        values = where(positions(values, 2) < ends, values, 0)
    if sink is not None:
        sink = view(conform(sink, scaled.shape[1:2], "the sink"), (1, scaled.shape[1], 1, 1))
    weights = softmax_or_zeros(masked, 3, sink)
    result = matmul(weights.astype(values.dtype), values)
    return AttentionResult(result, scaled, capped, masked, weights)


def split_heads(x: Tensor, heads: Dim) -> Tensor:
    """From `[batch, length, heads * features]`."""
    if x.rank != 3:
        raise ShapeError(f"{x.type} needs the axes batch, length and features")
    if isinstance(heads, int) and not 1 <= heads <= sym.MAX_SIZE:
        raise CompileError(f"there cannot be {heads} heads")
    width = x.shape[2]
    features = sym.floordiv(width, heads)
    message = "{0} features do not divide into {1} heads"
    x.tracer.require(sym.equal(features * heads, width), message, width, heads)
    return move_axis(view(x, (*x.shape[:2], heads, features)), 2, 1)


def merge_heads(x: Tensor) -> Tensor:
    """To `[batch, length, heads * features]`."""
    return merge_trailing(move_axis(x, 1, 2), 2)


def repeat_heads(x: Tensor, heads: Dim) -> Tensor:
    """A view in which each head is repeated in place, to make so many `heads`."""
    shared = x.shape[x.axis(1)]
    shape = (x.shape[0], shared, group_size(x.tracer, heads, shared), *x.shape[2:])
    return view(broadcast_to(unsqueeze(x, [2]), shape), (x.shape[0], heads, *x.shape[2:]))


def rotate(x: Tensor, cosines: Tensor, sines: Tensor, *, interleaved: bool = False) -> Tensor:
    """The rotary embedding: rotates pairs of features by the given angles, and keeps the rest.

    Of n angles, the i-th rotates the features i and n + i, or 2i and 2i + 1 if `interleaved`.
    """
    count, width = cosines.shape[-1], x.shape[-1]
    message = "{0} angles are too many for {1} features"
    x.tracer.require(sym.at_least(width, 2 * count), message, count, width)
    step, second = (2, 1) if interleaved else (1, count)
    real, imaginary = (narrow(x, -1, start, count, step) for start in (0, second))
    cosines, sines = aligned(cosines, real.shape), aligned(sines, real.shape)
    rotated = [real * cosines - imaginary * sines, real * sines + imaginary * cosines]
    if interleaved:
        rotated = [merge_trailing(stack(rotated, x.rank), x.rank - 1)]
    return view(concat([*rotated, narrow(x, -1, 2 * count, width - 2 * count)], -1), x.shape)


def group_size(tracer: Tracer, heads: Dim, shared: Dim) -> Dim:
    """How many of the `heads` use each of the `shared` ones."""
    group = 1 if heads == shared else sym.floordiv(heads, sym.maximum(shared, 1))
    message = "{0} heads cannot share {1} heads of keys"
    tracer.require(sym.equal(group * shared, heads), message, heads, shared)
    return group


def score_scale(queries: Tensor, scale: float | None) -> Tensor:
    """`scale`, or by default the inverse root of the number of features."""
    if scale is not None:
        return queries.scalar(scale)
    features = size_scalar(queries.tracer, sym.maximum(queries.shape[3], 1))
    return 1 / sqrt(features.astype(queries.dtype))


def _conform_heads(queries: Tensor, keys: Tensor, values: Tensor) -> tuple[Tensor, Tensor]:
    for x in (queries, keys, values):
        if x.rank != 4:
            raise ShapeError(f"{x.type} needs the axes batch, heads, length and features")
    shape = (queries.shape[0], *keys.shape[1:3])
    return (
        conform(keys, (*shape, queries.shape[3]), "the key"),
        conform(values, (*shape, values.shape[3]), "the value"),
    )


def _within(band: Band, scores: Tensor) -> Tensor:
    def edge(shift: int) -> Tensor:
        """For each query, the position of the key so far after its own."""
        shift = max(min(shift, sym.MAX_SIZE), -sym.MAX_SIZE)
        if not isinstance(band.offset, Tensor):
            return positions(scores, 2) + size_scalar(scores.tracer, band.offset + shift)
        offsets = conform(band.offset, scores.shape[:1], "the offset").astype(I64)
        return positions(scores, 2) + unsqueeze(offsets + shift if shift else offsets, [1, 2, 3])

    if band.before is not None:
        scores = where(positions(scores, 3) >= edge(-band.before), scores, -math.inf)
    if band.after is not None:
        scores = where(positions(scores, 3) <= edge(band.after), scores, -math.inf)
    return scores
