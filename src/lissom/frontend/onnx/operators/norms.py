"""Softmax and the normalisations."""

from __future__ import annotations

import functools
from collections.abc import Callable

from lissom.compiler.graph.types import concrete
from lissom.compiler.loop.scalar import F32, DType, Fn
from lissom.compiler.ops import Reshape
from lissom.errors import CompileError
from lissom.frontend.onnx.node import Node
from lissom.frontend.onnx.registry import converts
from lissom.frontend.tensors import Tensor, norms, reductions
from lissom.frontend.tensors.arithmetic import equal, sqrt, where
from lissom.frontend.tensors.creation import positions
from lissom.frontend.tensors.shaping import aligned, conform, merge_trailing, view


def _softmax(function: Callable[[Tensor, int], Tensor], node: Node) -> Tensor:
    x = node.input()
    axis = x.axis(node.integer("axis"))
    if node.version >= 13:
        return function(x, axis)
    return view(function(merge_trailing(x, axis), -1), x.shape)


def _hardmax(x: Tensor, axis: int) -> Tensor:
    first = reductions.position_of_extreme(Fn.MAX, x, axis, may_be_empty=True)
    return equal(positions(x, axis), first).astype(x.dtype)


converts("Hardmax")(functools.partial(_softmax, _hardmax))
converts("Softmax")(functools.partial(_softmax, norms.softmax))
converts("LogSoftmax")(functools.partial(_softmax, norms.log_softmax))


@converts("LayerNormalization")
def _layer_normalization(node: Node) -> list[Tensor]:
    x, bias = node.input(), node.optional(2)
    axis = x.axis(node.integer("axis"))
    result, *statistics = norms.standardize(_widened(node), axis, node.number("epsilon"))
    result = result.astype(x.dtype) * aligned(node.input(1), x.shape)
    if bias is not None:
        result = result + aligned(bias, x.shape)
    return [result, *(statistic.astype(_stash_type(node)) for statistic in statistics)]


@converts("RMSNormalization")
def _rms_normalization(node: Node) -> Tensor:
    x, scale = node.inputs
    axis = x.axis(node.integer("axis"))
    result, _ = norms.rms_normalize(_widened(node), axis, node.number("epsilon"))
    return result.astype(scale.dtype) * aligned(scale, x.shape)


@converts("InstanceNormalization")
def _instance_normalization(node: Node) -> Tensor:
    x, epsilon = node.input(), node.number("epsilon")
    if (image := _before_grouping(x)) is not None:
        [groups] = concrete(x.shape[1:2])
        result = norms.standardize_groups(image, groups, epsilon).result
        return view(_scale_and_shift_groups(node, result, groups), x.shape)
    return _scale_and_shift(node, norms.standardize(x, x.axis(1) + 1, epsilon).result)


def _before_grouping(x: Tensor) -> Tensor | None:
    """The image that `x` has in groups of channels, which is how PyTorch exports a group norm."""
    if not isinstance(x.value.op, Reshape) or x.rank != 3:
        return None
    image = Tensor(x.tracer, x.value.inputs[0])
    if image.rank < 3 or image.shape[0] != x.shape[0]:
        return None
    match x.shape[1], image.shape[1]:
        case int(groups), int(channels) if 0 < groups < channels and channels % groups == 0:
            return image
    return None


@converts("GroupNormalization")
def _group_normalization(node: Node) -> Tensor:
    groups, epsilon = node.integer("num_groups"), node.number("epsilon")
    result = norms.standardize_groups(_widened(node), groups, epsilon).result
    result = result.astype(node.input().dtype)
    if node.version < 21:
        return _scale_and_shift_groups(node, result, groups)
    return _scale_and_shift(node, result)


@converts("BatchNormalization")
def _batch_normalization(node: Node) -> list[Tensor]:
    x = node.input()
    image = view(x, (*x.shape, 1)) if x.rank == 1 else x
    covered = image.rank - 1 if node.integer("spatial", 1) == 0 else 1
    statistics = [_per_channel(node, index, image, covered) for index in range(1, 5)]
    # Before opset 14, asking for the statistics is what selects training.
    wants_statistics = any(map(node.wants, range(1, len(node.output_names))))
    if not (node.flag("training_mode") if node.version >= 14 else wants_statistics):
        return [view(norms.batch_norm(image, statistics, node.number("epsilon")), x.shape)]
    axes, momentum = [0, *range(1 + covered, image.rank)], node.number("momentum")
    center = reductions.mean(image, axes)
    deviations = image - center
    variance = reductions.mean(deviations * deviations, axes)
    scale, bias = statistics[:2]
    result = deviations * (scale / sqrt(variance + node.number("epsilon"))) + bias
    running = [
        old * momentum + new * (1 - momentum)
        for old, new in zip(statistics[2:], (center, variance), strict=True)
    ]
    shape, dtype = image.shape[1 : 1 + covered], node.input(3).dtype
    outputs = [view(value, shape).astype(dtype) for value in (*running, center, variance)]
    return [view(result, x.shape), *outputs]


@converts("LpNormalization")
def _lp_normalization(node: Node) -> Tensor:
    x, axes, order = node.input(), [node.integer("axis")], node.integer("p")
    if order not in (1, 2):
        raise CompileError(f"the attribute 'p' must be 1 or 2, not {order}")
    norm = reductions.norm(order, x, axes)
    return where(equal(norm, 0), 0, x / norm)


@converts("LRN")
def _lrn(node: Node) -> Tensor:
    numbers = map(node.number, ("alpha", "beta", "bias"))
    return norms.local_response_norm(node.input(), node.integer("size"), *numbers)


@converts("MeanVarianceNormalization")
def _mean_variance_normalization(node: Node) -> Tensor:
    x = node.input()
    axes = node.integers("axes") or range(x.rank)
    deviations = x - reductions.mean(x, axes)
    epsilon = node.number("epsilon") if node.has("epsilon") else 1e-9
    return deviations / (sqrt(reductions.mean(deviations * deviations, axes)) + epsilon)


def _scale_and_shift(node: Node, x: Tensor) -> Tensor:
    return x * _per_channel(node, 1, x) + _per_channel(node, 2, x)


def _scale_and_shift_groups(node: Node, x: Tensor, groups: int) -> Tensor:
    """With one scale and one bias for each group of channels."""

    def operand(index: int) -> Tensor:
        name = f"'{node.schema.input_name(index)}'"
        values = conform(node.input(index), (groups,), name)
        return norms.per_channel(norms.for_each_channel(values, 0, x.shape[1]), x, name)

    return x * operand(1) + operand(2)


def _per_channel(node: Node, index: int, x: Tensor, covered: int = 1) -> Tensor:
    return norms.per_channel(node.input(index), x, f"'{node.schema.input_name(index)}'", covered)


def _stash_type(node: Node) -> DType:
    if (dtype := node.dtype("stash_type", F32)).kind != "f":
        raise CompileError(f"the attribute 'stash_type' must name a float, not {dtype}")
    return dtype


def _widened(node: Node) -> Tensor:
    """The first input, in at least the precision that the node asks for its statistics."""
    x = node.input()
    return x.astype(max(x.dtype, _stash_type(node), key=lambda dtype: dtype.itemsize))
