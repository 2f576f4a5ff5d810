"""Softmax and the normalisations."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

import numpy as np

from lissom.compiler.sym import Dim
from lissom.errors import UnsupportedError
from lissom.frontend.tensors import Tensor, norms
from lissom.frontend.tensors.reductions import euclidean_norm
from lissom.frontend.tensors.shaping import move_axis, view
from lissom.frontend.torch.call import Call
from lissom.frontend.torch.operators.indexing import at_least_vector
from lissom.frontend.torch.registry import converts


def _softmax(
    function: Callable[[Tensor, int], Tensor], call: Call, x: Tensor, axis: int, widen: bool = False
) -> Tensor:
    return view(function(at_least_vector(call.operand(x)), axis), x.shape)


converts("softmax.int _softmax")(functools.partial(_softmax, norms.softmax))
converts("log_softmax.int _log_softmax")(functools.partial(_softmax, norms.log_softmax))
converts("_safe_softmax")(functools.partial(_softmax, norms.softmax_or_zeros))


def _affine(x: Tensor, scale: Tensor | None, bias: Tensor | None) -> Tensor:
    x = x if scale is None else x * scale.astype(x.dtype)
    return x if bias is None else x + bias.astype(x.dtype)


def _per_channel(values: Tensor | None, x: Tensor) -> Tensor | None:
    return None if values is None else norms.per_channel(values, x, "a vector of the channels")


def _channel_affine(x: Tensor, scale: Tensor | None, bias: Tensor | None) -> Tensor:
    return _affine(x, _per_channel(scale, x), _per_channel(bias, x))


@converts("native_layer_norm")
def _layer_norm(
    call: Call,
    x: Tensor,
    shape: Sequence[Dim],
    scale: Tensor | None,
    bias: Tensor | None,
    epsilon: float,
) -> list[Tensor]:
    result, *statistics = norms.standardize(call.operand(x), x.rank - len(shape), epsilon)
    return [_affine(result, scale, bias), *statistics]


converts("layer_norm")(lambda call, *arguments: _layer_norm(call, *arguments[:-1])[0])


@converts("rms_norm")
def _rms_norm(
    call: Call, x: Tensor, shape: Sequence[Dim], scale: Tensor | None, epsilon: float | None
) -> Tensor:
    x = call.operand(x)
    epsilon = float(np.finfo(x.dtype).eps) if epsilon is None else epsilon
    return _affine(norms.rms_normalize(x, x.rank - len(shape), epsilon)[0], scale, None)


@converts("native_group_norm")
def _native_group_norm(
    call: Call,
    x: Tensor,
    scale: Tensor | None,
    bias: Tensor | None,
    batch: Dim,
    channels: Dim,
    area: Dim,
    groups: int,
    epsilon: float,
) -> list[Tensor]:
    result, *statistics = norms.standardize_groups(call.operand(x), groups, epsilon)
    result = _channel_affine(result, scale, bias)
    return [result, *(view(statistic, (x.shape[0], groups)) for statistic in statistics)]


converts("group_norm")(
    lambda call, x, groups, scale, bias, epsilon, cudnn: _native_group_norm(
        call, x, scale, bias, 0, 0, 0, groups, epsilon
    )[0]
)


@converts("native_batch_norm _native_batch_norm_legit")
def _batch_norm(
    call: Call,
    x: Tensor,
    scale: Tensor | None,
    bias: Tensor | None,
    center: Tensor | None,
    variance: Tensor | None,
    training: bool,
    momentum: float,
    epsilon: float,
) -> list[Tensor]:
    x = call.operand(x)
    if center is None or variance is None:
        result, *statistics = norms.standardize(move_axis(x, 1, 0), 1, epsilon)
        result = _channel_affine(move_axis(result, 0, 1), scale, bias)
        return [result, *(view(statistic, x.shape[1:2]) for statistic in statistics)]
    if training:
        raise UnsupportedError(
            "updating the running statistics is not supported, so call eval() first"
        )
    given = zip((scale, bias, center, variance), (1, 0, 0, 1), strict=True)
    statistics = [_per_channel(values, x) or x.scalar(default) for values, default in given]
    return [norms.batch_norm(x, statistics, epsilon), call.full([0], 0), call.full([0], 0)]


converts("batch_norm")(lambda call, *arguments: _batch_norm(call, *arguments[:-1])[0])
converts("_native_batch_norm_legit.no_stats")(
    lambda call, x, scale, bias, *rest: _batch_norm(call, x, scale, bias, None, None, *rest)
)
converts("_native_batch_norm_legit_no_training")(
    lambda call, x, scale, bias, center, variance, *rest: _batch_norm(
        call, x, scale, bias, center, variance, False, *rest
    )
)


@converts("instance_norm")
def _instance_norm(
    call: Call,
    x: Tensor,
    scale: Tensor | None,
    bias: Tensor | None,
    center: Tensor | None,
    variance: Tensor | None,
    from_input: bool,
    momentum: float,
    epsilon: float,
    cudnn: bool,
) -> Tensor:
    if center is not None:
        return _batch_norm(call, x, scale, bias, center, variance, from_input, momentum, epsilon)[0]
    return _channel_affine(norms.standardize(call.operand(x), 2, epsilon).result, scale, bias)


@converts("_weight_norm")
def _weight_norm(call: Call, direction: Tensor, length: Tensor, kept: int) -> Tensor:
    # Here -1 keeps no axis.
    direction = call.operand(direction)
    others = [axis for axis in range(direction.rank) if kept == -1 or axis != direction.axis(kept)]
    return direction * (call.operand(length) / euclidean_norm(direction, others))
