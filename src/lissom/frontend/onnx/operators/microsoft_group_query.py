"""ONNX Runtime's GroupQueryAttention, whose cache has a length for each entry of the batch."""

from __future__ import annotations

from collections.abc import Sequence

from lissom.compiler import sym
from lissom.compiler.loop.scalar import I64, Fn
from lissom.compiler.sym import Dim
from lissom.errors import CompileError, UnsupportedError
from lissom.frontend.onnx.microsoft import Kind, converts_microsoft, look_up, refuse_inputs
from lissom.frontend.onnx.node import Node
from lissom.frontend.onnx.widening import as_stored
from lissom.frontend.tensors import Tensor
from lissom.frontend.tensors.arithmetic import maximum, where
from lissom.frontend.tensors.attention import (
    AttentionResult,
    Band,
    attend,
    merge_heads,
    rotate,
    split_heads,
)
from lissom.frontend.tensors.caches import appended, shifted, updated
from lissom.frontend.tensors.creation import full, iota
from lissom.frontend.tensors.indexing import narrow, split, take
from lissom.frontend.tensors.reductions import reduce
from lissom.frontend.tensors.shaping import conform, move_axis, ravel, unsqueeze, view
from lissom.frontend.tensors.sizes import checked_size, read_elements, size_scalar

_PAST_KEY, _PAST_VALUE, _LAST, _TOTAL, _COSINES, _SINES, _POSITION_IDS, _BIAS, _SINK = range(3, 12)
_SCALES_AND_NORMS, _COUNTS = range(12, 16), 16


@converts_microsoft(
    "GroupQueryAttention",
    "query key? value? past_key? past_value? seqlens_k:i32 total_sequence_length:i32 "
    "cos_cache? sin_cache? position_ids:i64? attention_bias? head_sink? k_scale:f32? v_scale:f32? "
    "q_norm_weight? k_norm_weight? query_seqlens:i32?",
    "output present_key? present_value? output_qk?",
    {
        "causal": 1,
        "local_window_size": -1,
        "smooth_softmax": -1,
        **dict.fromkeys(("scale", "softcap"), 0.0),
        **dict.fromkeys(("do_rotary", "rotary_interleaved", "qk_output"), 0),
        **dict.fromkeys(("sliding_window_cache", "kv_cache_bit_width"), 0),
        **dict.fromkeys(("k_quant_type", "v_quant_type"), "NONE"),
        **dict.fromkeys(("qk_norm_epsilon", "q_norm_epsilon", "k_norm_epsilon"), Kind.FLOAT),
    },
    required=("num_heads", "kv_num_heads"),
)
def _group_query_attention(node: Node) -> list[Tensor]:
    queries, keys, values = _projections(node)
    past = _past(node)
    batch, _, length, _ = queries.shape
    node.tracer.require_equal(node.input(_LAST).type.size, batch, "{0} lengths for a batch of {1}")
    ends = view(node.input(_LAST), [batch]).astype(I64) + 1
    total = checked_size(node.tracer, node.size(_TOTAL))
    starts, kept = _before(node, ends, length), _before(node, ends, keys.shape[2])
    if node.flag("do_rotary"):
        angles = _angles(node, starts, length, total)
        queries = _rotated(node, queries, angles)
        keys = keys if keys.shape[2] == 0 else _rotated(node, keys, angles)
    room = 0 if past[0] is None else past[0].shape[past[0].axis(2)]
    is_valid = (kept >= 0) & (kept <= ends) & (ends <= size_scalar(node.tracer, total))
    if node.flag("sliding_window_cache"):
        _require_all(is_valid)
        # The cache and the step are joined, with positions counted from the cache's first row.
        first = _first_resident(node, kept, room)
        seen = _joined(past, kept - first, [keys, values], room + keys.shape[2])
        present = [shifted(x, _first_resident(node, ends, room) - first, room) for x in seen]
        starts, ends = starts - first, ends - first
    else:
        _require_all(is_valid & (kept <= size_scalar(node.tracer, room)))
        present = [
            appended(None, kept, new, total)
            if old is None
            else updated(as_stored(old), kept, new, total)
            for old, new in zip(past, (keys, values), strict=True)
        ]
        seen = [narrow(x, 2, 0, total).astype(keys.dtype) for x in present]
    attended = _attend(node, queries, seen, starts, ends)
    return [merge_heads(attended.result), *present, *_scores(node, attended)]


def _projections(node: Node) -> list[Tensor]:
    heads, shared = node.integer("num_heads"), node.integer("kv_num_heads")
    if (separate := node.pair(1, 2)) is None:
        return split(split_heads(node.input(), heads + 2 * shared), 1, [heads, shared, shared])
    queries, keys = split_heads(node.input(), heads), split_heads(separate[0], shared)
    keys = conform(keys, (queries.shape[0], *keys.shape[1:]), "'key'")
    return [queries, keys, conform(split_heads(separate[1], shared), keys.shape, "'value'")]


def _past(node: Node) -> list[Tensor | None]:
    for name in ("k_quant_type", "v_quant_type"):
        node.choice(name, {"NONE": None})
    refuse_inputs(node, *_SCALES_AND_NORMS)
    if (past := node.pair(_PAST_KEY, _PAST_VALUE)) is None:
        return [None, None]
    conform(past[1], past[0].shape, "'past_value'")
    return [*past]


def _before(node: Node, ends: Tensor, added: Dim) -> Tensor:
    """How many positions precede the step. Its rows may end in padding."""
    if (counts := node.optional(_COUNTS)) is not None:
        return ends - conform(counts, ends.shape, "'query_seqlens'").astype(I64)
    return maximum(ends - size_scalar(node.tracer, added), 0)


def _require_all(conditions: Tensor) -> None:
    [fails] = read_elements(reduce(Fn.MAX, ~conditions, [0]))
    conditions.tracer.require(1 - fails, "'seqlens_k' does not fit the total length and the cache")


def _angles(node: Node, starts: Tensor, length: Dim, total: Dim) -> list[Tensor]:
    tables = [x for x in map(node.optional, (_COSINES, _SINES)) if x is not None and x.rank == 2]
    if len(tables) < 2:
        raise CompileError("'do_rotary' needs the matrices 'cos_cache' and 'sin_cache'")
    position_ids, steps = node.optional(_POSITION_IDS), iota(node.tracer, length)
    if position_ids is None:
        position_ids = steps + unsqueeze(starts, [1])
    else:
        position_ids = conform(position_ids, (*starts.shape, length), "'position_ids'")
        if node.optional(_COUNTS) is None:
            # For a first prompt, the positions are consecutive from the first given one.
            first = take(ravel(position_ids), steps * 0, 0)
            is_first = size_scalar(node.tracer, sym.equal(length, total)) > 0
            position_ids = where(is_first, first + steps, position_ids)
    return [unsqueeze(look_up(table, position_ids), [2]) for table in tables]


def _rotated(node: Node, x: Tensor, angles: Sequence[Tensor]) -> Tensor:
    rotated = rotate(move_axis(x, 1, 2), *angles, interleaved=node.flag("rotary_interleaved"))
    return move_axis(rotated, 2, 1)


def _joined(
    past: Sequence[Tensor | None], kept: Tensor, new: Sequence[Tensor], capacity: Dim
) -> list[Tensor]:
    return [appended(old, kept, x, capacity) for old, x in zip(past, new, strict=True)]


def _first_resident(node: Node, count: Tensor, capacity: Dim) -> Tensor:
    """A full windowed cache drops all that the window no longer needs at once."""
    tracer, window = node.tracer, node.integer("local_window_size")
    if not 1 <= window <= sym.MAX_SIZE:
        raise CompileError("'sliding_window_cache' needs a 'local_window_size'")
    message = "a cache of {0} positions cannot hold a window of {1}"
    tracer.require(sym.at_least(capacity, window), message, capacity, window)
    dropped = size_scalar(tracer, capacity - window + 1)
    return (maximum(count - size_scalar(tracer, capacity), 0) + dropped - 1) / dropped * dropped


def _attend(
    node: Node, queries: Tensor, seen: Sequence[Tensor], starts: Tensor, ends: Tensor
) -> AttentionResult:
    keys, values = seen
    bias = node.optional(_BIAS)
    if bias is not None and node.flag("sliding_window_cache"):
        raise UnsupportedError("'attention_bias' with 'sliding_window_cache' is not supported")
    window, sink = node.integer("local_window_size"), node.optional(_SINK)
    if sink is None and node.integer("smooth_softmax") == 1:
        sink = full(queries.shape[1:2], queries.scalar(0))
    return attend(
        queries,
        keys,
        values,
        scale=node.number("scale") or None,
        soft_cap=max(node.number("softcap"), 0),
        masks=[] if bias is None else [bias],
        band=Band(starts, None if window < 0 else window - 1, 0 if node.flag("causal") else None),
        sink=sink,
        lengths=ends,
    )


def _scores(node: Node, attended: AttentionResult) -> list[Tensor]:
    if not node.wants(3):
        return []
    if (mode := node.integer("qk_output")) not in (1, 2):
        raise CompileError(f"the output 'output_qk' needs a 'qk_output' of 1 or 2, not {mode}")
    if mode == 2:
        return [attended.weights]
    return [where(attended.masked > -float("inf"), attended.masked, 0)]
