"""The standard attention operators."""

from __future__ import annotations

import math

from lissom.compiler import sym
from lissom.compiler.loop.scalar import BOOL, F64, DType
from lissom.compiler.sym import Dim
from lissom.errors import CompileError
from lissom.frontend.onnx.node import Node
from lissom.frontend.onnx.registry import converts
from lissom.frontend.tensors import ShapeError, Tensor
from lissom.frontend.tensors.attention import (
    Band,
    attend,
    merge_heads,
    repeat_heads,
    rotate,
    split_heads,
)
from lissom.frontend.tensors.indexing import pad, take
from lissom.frontend.tensors.items import only_tensors
from lissom.frontend.tensors.linear import matmul
from lissom.frontend.tensors.norms import softmax
from lissom.frontend.tensors.shaping import concat, conform, move_axis, unsqueeze
from lissom.frontend.tensors.sizes import size_scalar


@converts("Attention")
def _attention(node: Node) -> list[Tensor]:
    queries = _heads(node, 0, "q_num_heads")
    keys, values = (_heads(node, index, "kv_num_heads") for index in (1, 2))
    mask, past, lengths = node.optional(3), node.pair(4, 5), node.optional(6)
    offset: Tensor | Dim = 0
    if past is not None:
        keys, values = concat([past[0], keys], 2), concat([past[1], values], 2)
        offset = past[0].shape[2]
    masks = [] if mask is None else [_covering(mask, keys.shape[2])]
    if lengths is not None:
        if past is not None:
            raise CompileError("'nonpad_kv_seqlen' and 'past_key' exclude each other")
        lengths = conform(lengths, queries.shape[:1], "'nonpad_kv_seqlen'")
        offset = lengths - size_scalar(node.tracer, queries.shape[2])
    wide = _working_type(node)
    result, *stages = attend(
        queries.astype(wide),
        keys.astype(wide),
        values.astype(wide),
        scale=_scale(node),
        soft_cap=max(node.number("softcap"), 0),
        masks=masks,
        band=_band(node, offset),
        lengths=lengths,
    )
    if (mode := node.integer("qk_matmul_output_mode")) not in range(len(stages)):
        raise CompileError(f"the attribute 'qk_matmul_output_mode' must be 0 to 3, not {mode}")
    result = merge_heads(result) if node.input().rank == 3 else result
    return [result.astype(queries.dtype), keys, values, stages[mode].astype(queries.dtype)]


@converts("RotaryEmbedding")
def _rotary_embedding(node: Node) -> Tensor:
    x, ids = move_axis(_heads(node, 0, "num_heads"), 1, 2), node.optional(3)
    width = node.integer("rotary_embedding_dim") or x.shape[3]
    node.tracer.require(1 - sym.mod(width, 2), "{0} features do not form pairs", width)

    def angles(index: int) -> Tensor:
        table = node.input(index) if ids is None else take(node.input(index), ids, 0)
        if table.rank != 3:
            raise ShapeError(f"the angles {table.type} need the axes batch, length and pairs")
        shape = (*table.shape[:2], sym.floordiv(width, 2))
        return unsqueeze(conform(table, shape, f"'{node.schema.input_name(index)}'"), [2])

    rotated = move_axis(rotate(x, angles(1), angles(2), interleaved=node.flag("interleaved")), 2, 1)
    return merge_heads(rotated) if node.input().rank == 3 else rotated


@converts("FlexAttention", "ai.onnx.preview")
def _flex_attention(node: Node) -> Tensor:
    queries, keys, values = node.inputs
    wide = _working_type(node)

    def modified(name: str, x: Tensor) -> Tensor:
        if not node.has(name):
            return x
        results = only_tensors(
            node.run_subgraph(name, [x.astype(_softmax_type(node))]), "its result"
        )
        if len(results) != 1:
            raise CompileError(f"'{name}' must have one output, not {len(results)}")
        return conform(results[0], x.shape, f"the result of '{name}'").astype(wide)

    keys, values = (repeat_heads(x, queries.shape[queries.axis(1)]) for x in (keys, values))
    scores = attend(queries, keys, values, scale=_scale(node)).scaled.astype(wide)
    weights = modified("prob_mod", softmax(modified("score_mod", scores), 3))
    return matmul(weights.astype(values.dtype), values)


def _scale(node: Node) -> float | None:
    return node.number("scale") if node.has("scale") else None


def _heads(node: Node, index: int, attribute: str) -> Tensor:
    """An input with an axis of heads, whose size `attribute` gives if the input lacks it."""
    x = node.input(index)
    if x.rank == 4:
        return x
    if x.rank == 3 and not node.has(attribute):
        raise CompileError(f"an input of rank 3 needs the attribute '{attribute}'")
    return split_heads(x, node.integer(attribute, 0))


def _covering(mask: Tensor, keys: Dim) -> Tensor:
    """`mask`, extended to hide the keys after its end."""
    if mask.rank == 0:
        return mask
    given, untouched = mask.shape[-1], [0] * (mask.rank - 1)
    message = "the mask covers {0} keys, but there are {1}"
    mask.tracer.require(sym.at_least(keys, given), message, given, keys)
    if mask.dtype != BOOL and mask.dtype.kind != "f":
        mask = mask.astype(F64)
    hidden = mask.scalar(False if mask.dtype == BOOL else -math.inf)
    return pad(mask, [*untouched, 0], [*untouched, keys - given], hidden)


def _band(node: Node, offset: Tensor | Dim) -> Band:
    def reach(name: str) -> int | None:
        if (size := node.integer(name, -1)) < -1:
            raise CompileError(f"the attribute '{name}' must be at least -1, not {size}")
        return None if size == -1 else size

    before, after = reach("left_window_size"), reach("right_window_size")
    return Band(offset, before, 0 if node.flag("is_causal") else after)


def _softmax_type(node: Node) -> DType:
    return node.dtype("softmax_precision", node.input().dtype)


def _working_type(node: Node) -> DType:
    """The softmax is never computed in less precision than the inputs have."""
    return F64 if _softmax_type(node) == F64 else node.input().dtype
