"""ONNX Runtime's normalisations, with the sums that come before them."""

from __future__ import annotations

from lissom.compiler import sym
from lissom.compiler.loop.scalar import I32
from lissom.frontend.onnx.microsoft import converts_microsoft, look_up
from lissom.frontend.onnx.node import Node
from lissom.frontend.tensors import ShapeError, Tensor, norms
from lissom.frontend.tensors.activations import sigmoid, silu
from lissom.frontend.tensors.arithmetic import equal
from lissom.frontend.tensors.creation import full
from lissom.frontend.tensors.indexing import narrow
from lissom.frontend.tensors.reductions import total
from lissom.frontend.tensors.shaping import aligned, conform, move_axis, squeeze, unsqueeze, view
from lissom.frontend.tensors.tensor import constant

_SKIP_OUTPUTS = "output mean:f32? inv_std_var:f32? input_skip_bias_sum?"
_EPSILON = {"epsilon": 1e-12}
_GROUP_ATTRIBUTES = {"epsilon": 1e-5, "channels_last": 1}
_GROUP_REQUIRED = ("groups", "activation")


@converts_microsoft(
    "SimplifiedLayerNormalization",
    "X scale:U",
    "Y:U inv_std_var:f32?",
    {"axis": -1, "epsilon": 1e-5, "stash_type": 1},
    domain="",
)
def _simplified_layer_normalization(node: Node) -> list[Tensor]:
    x, scale = node.inputs
    axis, epsilon = x.axis(node.integer("axis")), node.number("epsilon")
    result, inverse = norms.rms_normalize(x, axis, epsilon)
    return [result.astype(scale.dtype) * aligned(scale, x.shape), inverse]


@converts_microsoft(
    "SkipLayerNormalization", "input skip gamma beta? bias?", _SKIP_OUTPUTS, _EPSILON
)
def _skip_layer_normalization(node: Node) -> list[Tensor]:
    sums = _add_bias(node, node.input() + aligned(node.input(1), node.input().shape), 4)
    result, *statistics = norms.standardize(sums, sums.axis(-1), node.number("epsilon"))
    return [_add_bias(node, result * _features(node, 2, sums), 3), *statistics, sums]


@converts_microsoft(
    "SkipSimplifiedLayerNormalization", "input skip gamma bias?", _SKIP_OUTPUTS, _EPSILON
)
def _skip_simplified_layer_normalization(node: Node) -> list[Tensor]:
    sums = _add_bias(node, node.input() + aligned(node.input(1), node.input().shape), 3)
    result, inverse = norms.rms_normalize(sums, sums.axis(-1), node.number("epsilon"))
    return [result * _features(node, 2, sums), full(inverse.shape, sums.scalar(0)), inverse, sums]


@converts_microsoft(
    "GatedRMSNorm", "X scale gate", attributes={"activation": "silu", "epsilon": 1e-5}
)
def _gated_rms_norm(node: Node) -> Tensor:
    x, scale, gate = node.inputs
    width, size = x.shape[x.axis(-1)], scale.type.size
    groups = sym.floordiv(width, sym.maximum(size, 1))
    node.tracer.require_equal(width, groups * size, "the scale covers {1} of {0} features")
    rows = view(x, (*x.shape[:-1], groups, size))
    result = norms.rms_normalize(rows, x.rank, node.number("epsilon"))[0] * _features(node, 1, rows)
    gate = conform(gate, x.shape, "'gate'")
    activation = node.choice("activation", {"silu": silu, "swish": silu, "sigmoid": sigmoid})
    return view(result, x.shape) * activation(gate)


@converts_microsoft(
    "EmbedLayerNormalization",
    "input_ids:i32 segment_ids:i32? word_embedding position_embedding segment_embedding? "
    "gamma beta mask:i32? position_ids:i32?",
    "output mask_index:i32? embedding_sum?",
    {**_EPSILON, "mask_index_type": 1},
)
def _embed_layer_normalization(node: Node) -> list[Tensor]:
    words, positions = node.input(0), node.input(3)
    mask, position_ids = node.optional(7), node.optional(8)
    if words.rank != 2 or node.input(2).rank != 2 or positions.rank != 2:
        raise ShapeError("the word numbers and the tables must be matrices")
    sums, length = look_up(node.input(2), words), words.shape[1]
    if position_ids is None:
        message = "the length is {0}, but the model allows at most {1}"
        fits = sym.at_least(positions.shape[0], length)
        node.tracer.require(fits, message, length, positions.shape[0])
    positions = (
        narrow(positions, 0, 0, length)
        if position_ids is None
        else look_up(positions, position_ids)
    )
    sums = sums + aligned(positions, sums.shape)
    if (segments := node.pair(1, 4)) is not None:
        ids, table = segments
        sums = sums + conform(look_up(table, ids), sums.shape, "the segments' embedding")
    result = norms.standardize(sums, 2, node.number("epsilon")).result
    if mask is None:
        lengths = full(words.shape[:1], constant(node.tracer, 0, I32))
    else:
        present = equal(conform(mask, words.shape, "'mask'"), 1)
        lengths = squeeze(total(present.astype(I32), [1]), [1])
    return [_add_bias(node, result * _features(node, 5, sums), 6), lengths, sums]


@converts_microsoft(
    "GroupNorm", "X gamma:U beta:U", "Y", _GROUP_ATTRIBUTES, required=_GROUP_REQUIRED
)
@converts_microsoft(
    "SkipGroupNorm",
    "X gamma:U beta:U skip bias?",
    "Y S?",
    _GROUP_ATTRIBUTES,
    required=_GROUP_REQUIRED,
)
def _group_norm(node: Node) -> list[Tensor]:
    axis = -1 if node.flag("channels_last") else 1
    sums, skip = move_axis(node.input(), axis, -1), node.optional(3)
    if skip is not None:
        skip = unsqueeze(skip, [1, 2]) if skip.rank == 2 else move_axis(skip, axis, -1)
        sums = _add_bias(node, sums + aligned(skip, sums.shape), 4)
    image = move_axis(sums, -1, 1)
    result = norms.standardize_groups(image, node.integer("groups"), node.number("epsilon")).result
    result = _add_bias(node, move_axis(result, 1, -1) * _features(node, 1, sums), 2)
    if node.flag("activation"):
        result = silu(result)
    return [move_axis(result, -1, axis), move_axis(sums, -1, axis)]


def _features(node: Node, index: int, x: Tensor) -> Tensor:
    """An input that runs along the last axis of `x`."""
    name = f"'{node.schema.input_name(index)}'"
    return conform(node.input(index), [x.shape[x.axis(-1)]], name).astype(x.dtype)


def _add_bias(node: Node, x: Tensor, index: int) -> Tensor:
    return x if node.optional(index) is None else x + _features(node, index, x)
