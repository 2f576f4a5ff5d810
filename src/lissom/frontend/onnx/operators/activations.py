"""Activation functions."""

from __future__ import annotations

from lissom.compiler.loop.scalar import F64
from lissom.frontend.onnx.node import Node
from lissom.frontend.onnx.registry import converts, converts_directly
from lissom.frontend.tensors import Tensor, activations
from lissom.frontend.tensors.arithmetic import where
from lissom.frontend.tensors.shaping import aligned

converts_directly(
    {
        "HardSwish": activations.hard_swish,
        "Mish": activations.mish,
        "PRelu": lambda x, slope: activations.leaky_relu(x, aligned(slope, x.shape)),
        "Relu": activations.relu,
        "Sigmoid": activations.sigmoid,
        "Softplus": activations.softplus,
        "Softsign": activations.softsign,
        "Tanh": activations.tanh,
    }
)
converts_directly(
    {
        "Celu": activations.celu,
        "Elu": activations.elu,
        "LeakyRelu": activations.leaky_relu,
        "Swish": lambda x, alpha: x * activations.sigmoid(x if alpha == 1 else x * alpha),
        "ThresholdedRelu": activations.thresholded_relu,
    },
    "alpha",
)
converts_directly({"HardSigmoid": activations.hard_sigmoid}, "alpha", "beta")
converts_directly({"Selu": activations.selu}, "alpha", "gamma")


@converts("Gelu")
def _gelu(node: Node) -> Tensor:
    gelu = node.choice("approximate", {"none": activations.gelu, "tanh": activations.gelu_tanh})
    return gelu(node.input())


@converts("Shrink")
def _shrink(node: Node) -> Tensor:
    x, bias, threshold = node.input(), node.number("bias"), node.number("lambd")
    real = x if x.dtype.kind == "f" else x.astype(F64)
    shrunk = where(real < -threshold, real + bias, where(real > threshold, real - bias, 0))
    return shrunk.astype(x.dtype)
