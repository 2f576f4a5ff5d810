"""The activation functions of neural networks. Each propagates NaN, unless it says otherwise."""

from __future__ import annotations

import math

from lissom.compiler.loop.scalar import Fn
from lissom.frontend.tensors.arithmetic import clip, exp, log1p, maximum, where
from lissom.frontend.tensors.tensor import Operand, Tensor, elementwise


def relu(x: Tensor) -> Tensor:
    return maximum(x, 0)


def leaky_relu(x: Tensor, slope: Operand) -> Tensor:
    return where(x < 0, x * slope, x)


def thresholded_relu(x: Tensor, threshold: float) -> Tensor:
    """NaN is not above the threshold, so it gives 0."""
    return where(x > threshold, x, 0)


def elu(x: Tensor, alpha: float) -> Tensor:
    return where(x < 0, (exp(x) - 1) * alpha, x)


def selu(x: Tensor, alpha: float, gamma: float) -> Tensor:
    return elu(x, alpha) * gamma


def celu(x: Tensor, alpha: float) -> Tensor:
    return where(x < 0, (exp(x / alpha) - 1) * alpha, x)


def sigmoid(x: Tensor) -> Tensor:
    return elementwise(Fn.SIGMOID, x)


def silu(x: Tensor) -> Tensor:
    return x * sigmoid(x)


def hard_sigmoid(x: Tensor, slope: float, offset: float) -> Tensor:
    return clip(x * slope + offset, 0, 1)


def hard_swish(x: Tensor) -> Tensor:
    return x * hard_sigmoid(x, 1 / 6, 0.5)


def tanh(x: Tensor) -> Tensor:
    return elementwise(Fn.TANH, x)


def softsign(x: Tensor) -> Tensor:
    return x / (1 + abs(x))


def softplus(x: Tensor) -> Tensor:
    return relu(x) + log1p(exp(-abs(x)))


def scaled_tanh(x: Tensor, alpha: float, beta: float) -> Tensor:
    return tanh(x * beta) * alpha


def scaled_softplus(x: Tensor, alpha: float, beta: float) -> Tensor:
    return softplus(x * beta) * alpha


def mish(x: Tensor) -> Tensor:
    return x * tanh(softplus(x))


def gelu(x: Tensor) -> Tensor:
    return x * 0.5 * (elementwise(Fn.ERF, x * math.sqrt(0.5)) + 1)


def gelu_tanh(x: Tensor) -> Tensor:
    return x * 0.5 * (tanh((x + x * x * x * 0.044715) * math.sqrt(2 / math.pi)) + 1)
