"""Activation functions."""

from __future__ import annotations

from lissom.frontend.tensors import Tensor, activations
from lissom.frontend.tensors.arithmetic import clip, expm1, where
from lissom.frontend.tensors.indexing import split_evenly
from lissom.frontend.tensors.shaping import view
from lissom.frontend.torch.call import Call
from lissom.frontend.torch.operators.arithmetic import scaled
from lissom.frontend.torch.registry import converts, converts_promoted


def _elu(x: Tensor, alpha: Tensor, scale: Tensor, input_scale: Tensor) -> Tensor:
    return where(x > 0, scaled(x, scale), scaled(expm1(scaled(x, input_scale)), alpha * scale))


def _softplus(x: Tensor, beta: Tensor, threshold: Tensor) -> Tensor:
    steep = scaled(x, beta)
    return where(steep > threshold, x, scaled(activations.softplus(steep), 1 / beta))


def _prelu(x: Tensor, slopes: Tensor) -> Tensor:
    shape = (slopes.type.size, *[1] * (x.rank - 2)) if x.rank > 1 else ()
    return activations.leaky_relu(x, view(slopes, shape))


converts_promoted(
    {
        "elu": _elu,
        "hardsigmoid": lambda x: activations.hard_sigmoid(x, 1 / 6, 0.5),
        "hardswish": activations.hard_swish,
        "leaky_relu": activations.leaky_relu,
        "log_sigmoid": lambda x: -activations.softplus(-x),
        "mish": activations.mish,
        "prelu": _prelu,
        "relu": activations.relu,
        "relu6": lambda x: clip(x, 0, 6),
        "sigmoid": activations.sigmoid,
        "silu": activations.silu,
        "softplus": _softplus,
        "tanh": activations.tanh,
    }
)


@converts("gelu")
def _gelu(call: Call, x: Tensor, approximation: str) -> Tensor:
    return (activations.gelu_tanh if approximation == "tanh" else activations.gelu)(call.operand(x))


@converts("glu")
def _glu(call: Call, x: Tensor, axis: int) -> Tensor:
    values, gates = split_evenly(call.operand(x), axis, 2)
    return values * activations.sigmoid(gates)
