"""ONNX Runtime's Attention, MultiHeadAttention and RotaryEmbedding."""

from __future__ import annotations

import numpy as np

from lissom.compiler import sym
from lissom.compiler.loop.scalar import I64
from lissom.compiler.sym import Dim
from lissom.errors import CompileError, UnsupportedError
from lissom.frontend.onnx.microsoft import (
    Kind,
    converts_microsoft,
    look_up,
    refuse_attributes,
    refuse_inputs,
    require_nonnegative,
)
from lissom.frontend.onnx.node import Node
from lissom.frontend.onnx.widening import as_stored
from lissom.frontend.tensors import ShapeError, Tensor
from lissom.frontend.tensors.arithmetic import maximum, where
from lissom.frontend.tensors.attention import (
    AttentionResult,
    Band,
    attend,
    merge_heads,
    rotate,
    split_heads,
)
from lissom.frontend.tensors.creation import iota, positions
from lissom.frontend.tensors.indexing import (
    narrow,
    pad,
    split,
    split_evenly,
    take_along_axis,
    unstack,
)
from lissom.frontend.tensors.linear import matmul
from lissom.frontend.tensors.scattering import put_at
from lissom.frontend.tensors.shaping import (
    broadcast_to,
    concat,
    conform,
    move_axis,
    ravel,
    stack,
    unsqueeze,
    view,
)
from lissom.frontend.tensors.sizes import checked_size, size_scalar
from lissom.frontend.tensors.tracer import UnsupportedShapeError

ATTENTION_ATTRIBUTES = {"scale": 0.0, "mask_filter_value": -10000.0, "unidirectional": 0}


@converts_microsoft(
    "Attention",
    "input weights bias? mask_index:i32? past? attention_bias? past_sequence_length:i32?",
    "output present?",
    {
        **ATTENTION_ATTRIBUTES,
        "qkv_hidden_sizes": Kind.INTS,
        "do_rotary": 0,
        "rotary_embedding_dim": 0,
        "past_present_share_buffer": 0,
    },
    required=("num_heads",),
)
def _attention(node: Node) -> list[Tensor]:
    refuse_attributes(node, {"do_rotary": 0, "past_present_share_buffer": 0})
    refuse_inputs(node, 6)
    return self_attention(node, matmul(node.input(0), node.input(1)))


def self_attention(node: Node, projected: Tensor) -> list[Tensor]:
    """The rest of Attention, given the product of its first two inputs."""
    bias, past = node.optional(2), node.optional(4)
    if bias is not None:
        projected = projected + conform(bias, projected.shape[-1:], "'bias'")
    sizes = node.integers("qkv_hidden_sizes")
    if len(sizes) not in (0, 3):
        raise CompileError(f"'qkv_hidden_sizes' needs 3 elements, not {sizes}")
    parts = split(projected, -1, sizes) if sizes else split_evenly(projected, -1, 3)
    queries, keys, values = (split_heads(x, node.integer("num_heads")) for x in parts)
    earlier: Dim = 0
    if past is not None:
        present = concat([past, stack([keys, values], 0)], 3)
        (keys, values), earlier = unstack(present, 0, 2), past.shape[3]
    elif node.wants(1):
        present = stack([keys, values], 0)
    result = merge_heads(_attend(node, queries, keys, values, node.optional(3), earlier).result)
    return [result, present] if node.wants(1) else [result]


@converts_microsoft(
    "MultiHeadAttention",
    "query key? value? bias? key_padding_mask:i32? attention_bias? past_key? past_value? "
    "past_sequence_length:i32? cache_indirection:i32?",
    "output present_key? present_value? qk?",
    ATTENTION_ATTRIBUTES,
    required=("num_heads",),
)
def _multi_head_attention(node: Node) -> list[Tensor]:
    queries, *new = _projections(node)
    past = node.pair(6, 7)
    earlier: Dim = 0
    if past is None:
        seen = present = new
    elif node.optional(8) is None:
        seen = present = [concat(pair, 2) for pair in zip(past, new, strict=True)]
        earlier = past[0].shape[2]
    else:
        earlier = checked_size(node.tracer, node.size(8))
        present = [_written(*pair, earlier) for pair in zip(past, new, strict=True)]
        seen = [narrow(x, 2, 0, earlier + new[0].shape[2]).astype(queries.dtype) for x in present]
        if node.optional(9) is not None:
            seen = [_along_beams(x, node.input(9), earlier) for x in seen]
    attended = _attend(node, queries, seen[0], seen[1], node.optional(4), earlier)
    scores = maximum(attended.masked, float(np.finfo(queries.dtype).min))
    return [merge_heads(attended.result), *present, scores]


@converts_microsoft(
    "RotaryEmbedding",
    "input position_ids:i64 cos_cache sin_cache",
    attributes={
        "scale": 1.0,
        **dict.fromkeys(("interleaved", "is_packed_batching", "num_heads"), 0),
        "rotary_embedding_dim": 0,
    },
)
def _rotary_embedding(node: Node) -> Tensor:
    # Neither 'scale' nor 'is_packed_batching' affects ONNX Runtime's result.
    x, position_ids, cosines, sines = node.inputs
    if x.rank not in (3, 4) or cosines.rank != 2 or position_ids.rank > 2:
        raise ShapeError(f"{x.type} cannot be turned by {cosines.type} at {position_ids.type}")
    width = 2 * cosines.shape[1]
    count, partial = node.integer("num_heads"), node.integer("rotary_embedding_dim")
    heads = x
    if x.rank == 3:
        whole = sym.floordiv(x.shape[2], sym.maximum(width, 1))
        heads = split_heads(x, count if count or partial else whole)
    message = "{0} features are to turn, but {1} have angles"
    if partial > 0 and width != partial:
        # ONNX Runtime also takes tables as wide as a head, and reads them as if they were narrow.
        fits = sym.either(sym.equal(width, partial), sym.equal(width, heads.shape[3]))
        node.tracer.require(fits * sym.at_least(width, partial), message, partial, width)
        cosines, sines = (_leading(table, partial // 2) for table in (cosines, sines))
        width = 2 * cosines.shape[1]
    node.tracer.require_equal(partial or heads.shape[3], width, message)
    if position_ids.rank < 2:
        position_ids = unsqueeze(iota(node.tracer, heads.shape[2]) + node.scalar(1), [0])
    else:
        position_ids = conform(position_ids, (x.shape[0], heads.shape[2]), "'position_ids'")
    angles = [unsqueeze(look_up(table, position_ids), [2]) for table in (cosines, sines)]
    turned = rotate(move_axis(heads, 1, 2), *angles, interleaved=node.flag("interleaved"))
    return view(turned, x.shape) if x.rank == 3 else move_axis(turned, 2, 1)


def _leading(table: Tensor, columns: int) -> Tensor:
    """The first elements of `table`, in as many rows of that length."""
    rows, flat = table.shape[0], ravel(table)
    return view(narrow(flat, 0, 0, rows * columns), [rows, columns])


def _attend(
    node: Node, queries: Tensor, keys: Tensor, values: Tensor, mask: Tensor | None, earlier: Dim
) -> AttentionResult:
    if keys.rank != 4:
        raise ShapeError(f"the keys {keys.type} have no axis of heads")
    masks = [] if node.optional(5) is None else [node.input(5)]
    if mask is not None:
        visible = _visible(mask, queries.shape[0], keys.shape[2])
        masks.append(where(visible, 0, queries.scalar(node.number("mask_filter_value"))))
    band = None
    if node.flag("unidirectional"):
        # A single query is the last one, even if its cache came in as the keys.
        length = queries.shape[2]
        unmatched = keys.shape[2] - earlier - length
        is_clear = sym.either(sym.at_least(1, length), sym.at_least(0, unmatched))
        message = "'unidirectional' is not supported for {0} queries with {1} new keys"
        if is_clear == 0:
            raise UnsupportedShapeError(message.format(length, length + unmatched))
        node.tracer.require(is_clear, message, length, length + unmatched)
        band = Band(earlier + sym.maximum(unmatched, 0), after=0)
    return attend(queries, keys, values, scale=node.number("scale") or None, masks=masks, band=band)


def _visible(mask: Tensor, batch: Dim, keys: Dim) -> Tensor:
    """A vector holds each entry's end, and then its start if it is twice as long as the batch."""
    if mask.rank in (2, 3):
        return unsqueeze(mask > 0, [1, 2] if mask.rank == 2 else [1])
    if mask.rank != 1:
        raise UnsupportedError(f"a mask of rank {mask.rank} is not supported")
    tracer, [count] = mask.tracer, mask.shape
    has_starts = sym.equal(count, 2 * batch)
    has_ends_only = sym.either(sym.equal(count, batch), sym.equal(count, 3 * batch + 2))
    message = "a mask of {0} positions does not fit a batch of {1}"
    tracer.require(sym.either(has_starts, has_ends_only), message, count, batch)
    require_nonnegative(mask)
    place, mask = iota(tracer, keys), mask.astype(I64)
    visible = place < unsqueeze(narrow(mask, 0, 0, batch), [1, 2, 3])
    if count == batch:
        return visible
    starts = narrow(pad(mask, [0], [batch], mask.scalar(0)), 0, batch, batch)
    return visible & (place >= unsqueeze(starts * size_scalar(tracer, has_starts), [1, 2, 3]))


def _projections(node: Node) -> list[Tensor]:
    """The queries, keys and values with an axis of heads, in whichever way they were packed."""
    heads, bias = node.integer("num_heads"), node.optional(3)
    query, key, value = node.input(), node.optional(1), node.optional(2)
    if key is None and value is None and query.rank == 5:
        parts = [move_axis(x, 2, 1) for x in unstack(query, 3, 3)]
    elif key is not None and value is None and key.rank == 5:
        parts = [split_heads(query, heads), *(move_axis(x, 2, 1) for x in unstack(key, 3, 2))]
    elif key is not None and value is not None:
        rest = [x if x.rank == 4 else split_heads(x, heads) for x in (key, value)]
        parts = [split_heads(query, heads), *rest]
    else:
        raise CompileError("'key' and 'value' must be given, or be packed in a tensor of rank 5")
    if bias is not None:
        widths = [x.shape[1] * x.shape[3] for x in parts]
        shares = split(conform(bias, [sym.total(widths)], "'bias'"), 0, widths)
        # Keys and values that come with an axis of heads are a cache, which has its bias already.
        for index in range(1 if key is not None and key.rank == 4 else 3):
            x = parts[index]
            parts[index] = x + view(shares[index], (x.shape[1], 1, x.shape[3]))
    return parts


def _written(buffer: Tensor, new: Tensor, start: Dim) -> Tensor:
    capacity, end = buffer.shape[buffer.axis(2)], start + new.shape[2]
    message = "a cache of {0} positions cannot hold {1}"
    new.tracer.require(sym.at_least(capacity, end), message, capacity, end)
    buffer = as_stored(buffer)
    buffer = conform(buffer, (*new.shape[:2], capacity, new.shape[3]), "the cache")
    return put_at(buffer, (0, 0, start, 0), new.astype(buffer.dtype))


def _along_beams(x: Tensor, beams: Tensor, earlier: Dim) -> Tensor:
    """Each of the `earlier` rows comes from the beam that `[batch, width, capacity]` names."""
    if beams.rank != 3:
        raise ShapeError(f"'cache_indirection' must have 3 axes, not {beams.rank}")
    tracer, (batch, width, capacity), length = x.tracer, beams.shape, x.shape[2]
    tracer.require_equal(batch * width, x.shape[0], "there are {0} beams for a batch of {1}")
    message = "the beams cover {0} positions of {1}"
    tracer.require(sym.at_least(capacity, length), message, capacity, length)
    beams = narrow(beams, 2, 0, length).astype(I64)
    beams = where(positions(beams, 2) < size_scalar(tracer, earlier), beams, positions(beams, 1))
    sources = view(
        beams + positions(beams, 0) * size_scalar(tracer, width), (x.shape[0], 1, length, 1)
    )
    return take_along_axis(x, broadcast_to(sources, x.shape), 0)
