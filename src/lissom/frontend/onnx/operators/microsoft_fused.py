"""Activations, products and distances, as ONNX Runtime's optimiser fuses them."""

from __future__ import annotations

from collections.abc import Callable

from lissom.errors import CompileError
from lissom.frontend.onnx.microsoft import Kind, converts_microsoft
from lissom.frontend.onnx.node import Node
from lissom.frontend.onnx.registry import convert_as
from lissom.frontend.tensors import ShapeError, Tensor, activations
from lissom.frontend.tensors.arithmetic import clip, sqrt
from lissom.frontend.tensors.indexing import split_evenly
from lissom.frontend.tensors.linear import matmul, squared_distances
from lissom.frontend.tensors.shaping import aligned, conform, move_axis

_ACTIVATIONS: dict[str, tuple[int, Callable[..., Tensor]]] = {
    "": (0, lambda x: x),
    "Clip": (2, clip),
    "Elu": (1, activations.elu),
    "HardSigmoid": (2, activations.hard_sigmoid),
    "HardSwish": (0, activations.hard_swish),
    "LeakyRelu": (1, activations.leaky_relu),
    "ParametricSoftplus": (2, activations.scaled_softplus),
    "Relu": (0, activations.relu),
    "ScaledTanh": (2, activations.scaled_tanh),
    "Selu": (2, activations.selu),
    "Sigmoid": (0, activations.sigmoid),
    "Softplus": (0, activations.softplus),
    "Softsign": (0, activations.softsign),
    "Tanh": (0, activations.tanh),
    "ThresholdedRelu": (1, activations.thresholded_relu),
}
"""Each with the number of its parameters."""

_GEMM_PARAMETERS = ("activation_alpha", "activation_beta", "activation_gamma")
_PRODUCT = {"alpha": 1.0, "transA": 0, "transB": 0}


@converts_microsoft("Gelu", "X")
@converts_microsoft("BiasGelu", "A B")
def _gelu(node: Node) -> Tensor:
    return activations.gelu(_biased(node.input(), node.optional(1)))


@converts_microsoft("FastGelu", "X bias?")
def _fast_gelu(node: Node) -> Tensor:
    return activations.gelu_tanh(_biased(node.input(), node.optional(1)))


@converts_microsoft("GemmFastGelu", "X W bias?")
def _gemm_fast_gelu(node: Node) -> Tensor:
    return activations.gelu_tanh(_biased(matmul(node.input(0), node.input(1)), node.optional(2)))


@converts_microsoft("QuickGelu", "X", attributes={"alpha": 1.702})
def _quick_gelu(node: Node) -> Tensor:
    return node.input() * activations.sigmoid(node.input() * node.number("alpha"))


@converts_microsoft("BiasSplitGelu", "X bias")
def _bias_split_gelu(node: Node) -> Tensor:
    value, gate = split_evenly(_biased(node.input(), node.input(1)), -1, 2)
    return value * activations.gelu(gate)


@converts_microsoft("BiasAdd", "X bias skip")
def _bias_add(node: Node) -> Tensor:
    x, bias, skip = node.inputs
    return _biased(x, bias) + conform(skip, x.shape, "'skip'")


@converts_microsoft("TransposeMatMul", "A B", attributes=_PRODUCT)
@converts_microsoft(
    "FusedMatMul", "A B", attributes={**_PRODUCT, "transBatchA": 0, "transBatchB": 0}
)
def _fused_matmul(node: Node) -> Tensor:
    def operand(index: int, letter: str) -> Tensor:
        x = node.input(index)
        x = move_axis(x, 0, -2) if node.integer(f"transBatch{letter}", 0) else x
        return move_axis(x, -1, -2) if node.integer(f"trans{letter}") and x.rank > 1 else x

    product, alpha = matmul(operand(0, "A"), operand(1, "B")), node.number("alpha")
    return product if alpha == 1 else product * alpha


@converts_microsoft(
    "FusedGemm",
    "A B C?",
    attributes={
        **_PRODUCT,
        "beta": 1.0,
        "activation": "",
        **dict.fromkeys(_GEMM_PARAMETERS, Kind.FLOAT),
    },
)
def _fused_gemm(node: Node) -> Tensor:
    parameters = [node.number(name) for name in _GEMM_PARAMETERS if node.has(name)]
    return _activated(node, convert_as("Gemm", node, node.operands)[0], parameters)


@converts_microsoft(
    "FusedConv",
    "X W B? Z?",
    attributes={
        "activation": "",
        "activation_params": Kind.FLOATS,
        "auto_pad": "NOTSET",
        "group": 1,
        **dict.fromkeys(("dilations", "kernel_shape", "pads", "strides"), Kind.INTS),
    },
)
def _fused_conv(node: Node) -> Tensor:
    result, addend = convert_as("Conv", node, node.operands)[0], node.optional(3)
    if addend is not None:
        result = result + aligned(addend, result.shape)
    return _activated(node, result, node.numbers("activation_params"))


def _biased(x: Tensor, bias: Tensor | None) -> Tensor:
    if bias is not None and x.rank == 0:
        raise ShapeError("a scalar has no axis for a bias")
    return x if bias is None else x + conform(bias, x.shape[-1:], "the bias")


def _activated(node: Node, x: Tensor, parameters: list[float]) -> Tensor:
    count, function = node.choice("activation", _ACTIVATIONS)
    if len(parameters) < count:
        raise CompileError(f"the activation needs {count} parameters, not {len(parameters)}")
    return function(x, *parameters[:count])


@converts_microsoft("CDist", "A B", attributes={"metric": "sqeuclidean"})
def _distances(node: Node) -> Tensor:
    squares = squared_distances(*node.inputs, expands=True)
    return (
        sqrt(squares)
        if node.choice("metric", {"sqeuclidean": False, "euclidean": True})
        else squares
    )
