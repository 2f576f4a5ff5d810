"""Linear attention and its causal convolution, in ONNX's form and in ONNX Runtime's earlier one."""

from __future__ import annotations

from lissom.compiler import sym
from lissom.compiler.loop.narrow import wide_dtype
from lissom.errors import CompileError, UnsupportedError
from lissom.frontend.onnx.microsoft import converts_microsoft, refuse_attributes
from lissom.frontend.onnx.node import Node
from lissom.frontend.onnx.registry import converts
from lissom.frontend.onnx.widening import rounded
from lissom.frontend.tensors import ShapeError, Tensor
from lissom.frontend.tensors.activations import sigmoid, silu, softplus
from lissom.frontend.tensors.attention import merge_heads, score_scale, split_heads
from lissom.frontend.tensors.shaping import conform, merge_trailing, move_axis, unsqueeze, view
from lissom.frontend.tensors.stateful import causal_conv, linear_attention

_RULES = {
    "gated_delta": ("decay", "beta"),
    "gated": ("decay",),
    "delta": ("beta",),
    "linear": (),
}
_CONV_EXTENSIONS = {
    "ndim": 1,
    "state_channels_last": -1,
    **dict.fromkeys(("state_window", "state_length", "state_update_capacity"), 0),
    **dict.fromkeys(("input_channels", "input_channel_offset"), 0),
}


@converts("LinearAttention", narrow=True)
def _linear_attention(node: Node) -> list[Tensor]:
    heads, shared = node.integer("q_num_heads"), node.integer("kv_num_heads")
    value_heads = node.integer("v_num_heads", 0)
    if value_heads and heads != shared:
        raise CompileError("'v_num_heads' needs as many heads of queries as of keys")
    if heads < shared:
        raise CompileError(f"{heads} heads cannot share {shared} heads of keys")
    counts = (heads, shared, value_heads or shared)
    return _recurrence(node, *(split_heads(node.input(n), counts[n]) for n in range(3)))


@converts_microsoft(
    "LinearAttention",
    "query key value past_state:U? decay? beta?",
    "output present_state:U",
    {"chunk_size": 64, "scale": 0.0, "state_window": 0, "update_rule": "gated_delta"},
    required=("q_num_heads", "kv_num_heads"),
    narrow=True,
)
def _microsoft_linear_attention(node: Node) -> list[Tensor]:
    refuse_attributes(node, {"state_window": 0})
    queries, key = split_heads(node.input(0), node.integer("q_num_heads")), node.input(1)
    key_heads = sym.floordiv(key.shape[key.axis(2)], sym.maximum(queries.shape[3], 1))
    values = split_heads(node.input(2), node.integer("kv_num_heads"))
    return _recurrence(node, queries, split_heads(key, key_heads), values)


@converts_microsoft("LinearAttentionGate", "a dt_bias:f32 decay_scale:f32 b?", "decay beta?")
def _linear_attention_gate(node: Node) -> list[Tensor]:
    a, b = node.input(), node.optional(3)
    bias, scale = (conform(node.input(n), [a.shape[a.axis(-1)]], "a head's gate") for n in (1, 2))
    decay = softplus(a + bias.astype(a.dtype)) * scale.astype(a.dtype)
    if b is None and node.wants(1):
        raise CompileError("the output 'beta' needs the input 'b'")
    return [decay] if b is None else [decay, sigmoid(conform(b, a.shape, "'b'"))]


@converts_microsoft(
    "CausalConvWithState",
    "input weight bias? past_state?",
    "output present_state state_update?",
    {**_CONV_EXTENSIONS, "activation": "none", "channels_last": 0, "dilation": 1},
)
def _microsoft_causal_conv(node: Node) -> list[Tensor]:
    refuse_attributes(node, _CONV_EXTENSIONS)
    if node.wants(2):
        raise UnsupportedError("the output 'state_update' is not supported")
    if not node.flag("channels_last"):
        return _convolved_channels_first(node)
    x, past = node.input(), node.optional(3)
    past = None if past is None else merge_trailing(past, past.axis(2))
    results = _convolved(node, merge_trailing(x, x.axis(2)), past)
    return [view(y, (*y.shape[:2], *x.shape[2:])) for y in results]


def _recurrence(node: Node, queries: Tensor, keys: Tensor, values: Tensor) -> list[Tensor]:
    needed, heads = node.choice("update_rule", _RULES), values.shape[1]
    past, decay, rate = map(node.optional, (3, 4, 5))
    for name, x in (("decay", decay), ("beta", rate)):
        if (x is None) == (name in needed):
            raise CompileError(f"the update rule {'needs' if x is None else 'takes no'} '{name}'")
    if rate is not None and rate.rank != 3:
        raise ShapeError(f"'beta' {rate.type} needs the axes batch, length and heads")
    wide = wide_dtype(values.dtype)
    result, *states = linear_attention(
        queries.astype(wide),
        keys.astype(wide),
        values.astype(wide),
        None if past is None else past.astype(wide),
        decay=None if decay is None else split_heads(decay, heads).astype(wide),
        rate=None if rate is None else unsqueeze(move_axis(rate, 2, 1), [3]).astype(wide),
        keeps_history=node.wants(2),
    )
    result = merge_heads(result) * score_scale(queries.astype(wide), node.number("scale") or None)
    kept = values.dtype if past is None else past.dtype
    return [rounded(result, values.dtype), *(x.astype(kept) for x in states)]


@converts("CausalConvWithState")
def _convolved_channels_first(node: Node) -> list[Tensor]:
    x, past = move_axis(node.input(), 1, -1), node.optional(3)
    results = _convolved(node, x, None if past is None else move_axis(past, 1, -1))
    return [move_axis(y, 2, 1) for y in results]


def _convolved(node: Node, x: Tensor, past: Tensor | None) -> list[Tensor]:
    is_gated = node.choice("activation", {"none": False, "silu": True, "swish": True})
    result, present = causal_conv(x, node.input(1), past, node.integer("dilation", 1))
    if (bias := node.optional(2)) is not None:
        result = result + conform(bias, result.shape[2:], "the bias")
    return [silu(result) if is_gated else result, present]
