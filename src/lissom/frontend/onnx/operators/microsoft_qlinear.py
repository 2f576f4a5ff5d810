"""ONNX Runtime's QLinear operators, whose operands and results each have a scale and zero point."""

from __future__ import annotations

import dataclasses
import math
import operator
from collections.abc import Callable

from lissom.compiler.loop.scalar import F32, Fn
from lissom.errors import CompileError
from lissom.frontend.onnx.microsoft import Kind, converts_microsoft
from lissom.frontend.onnx.node import Node
from lissom.frontend.onnx.operators.quantization import by_column, code_product, decoded
from lissom.frontend.onnx.operators.windows import pads_to_same, window_of
from lissom.frontend.onnx.registry import convert_as
from lissom.frontend.tensors import ShapeError, Tensor, windows
from lissom.frontend.tensors.activations import leaky_relu, sigmoid
from lissom.frontend.tensors.arithmetic import where
from lissom.frontend.tensors.norms import softmax
from lissom.frontend.tensors.quantization import decode, encode
from lissom.frontend.tensors.shaping import aligned, concat, merge_trailing, move_axis, view


def _parameters(name: str) -> str:
    return f"{name}_scale:f32 {name}_zero_point:byte?"


def _coded(name: str) -> str:
    return f"{name}:byte {_parameters(name)}"


_UNARY = f"{_coded('X')} {_parameters('Y')}"
_BINARY = f"{_coded('A')} {_coded('B')} {_parameters('Y')}"


def _dequantized(node: Node, index: int = 0) -> Tensor:
    """An input, dequantised by the scale and zero point that follow it."""
    return decoded(node, index, index + 1, index + 2)


def _quantized(node: Node, x: Tensor, scale: int, like: int = 0) -> Tensor:
    """`x`, quantised by the inputs `scale` and `scale + 1` to the dtype of the input `like`."""
    zero = None if node.optional(scale + 1) is None else node.scalar(scale + 1)
    return encode(x / node.scalar(scale), zero, node.input(like).dtype)


def _binary(function: Callable[[Tensor, Tensor], Tensor]) -> Callable[[Node], Tensor]:
    return lambda node: _quantized(node, function(_dequantized(node, 0), _dequantized(node, 3)), 6)


converts_microsoft("QLinearAdd", _BINARY, "Y:byte")(_binary(operator.add))
converts_microsoft("QLinearMul", _BINARY, "Y:byte")(_binary(operator.mul))


@converts_microsoft("QLinearWhere", f"condition:bool {_BINARY}", "Y:byte")
def _where(node: Node) -> Tensor:
    return _quantized(
        node, where(node.input(0), _dequantized(node, 1), _dequantized(node, 4)), 7, like=1
    )


@converts_microsoft("QLinearSigmoid", _UNARY, "Y:byte")
def _sigmoid(node: Node) -> Tensor:
    return _quantized(node, sigmoid(_dequantized(node)), 3)


@converts_microsoft("QLinearLeakyRelu", _UNARY, "Y:byte", {"alpha": 0.01})
def _leaky_relu(node: Node) -> Tensor:
    return _quantized(node, leaky_relu(_dequantized(node), node.number("alpha")), 3)


@converts_microsoft("QLinearSoftmax", _UNARY, "Y:byte", {"axis": -1}, required=("opset",))
def _softmax(node: Node) -> Tensor:
    x, is_old = _dequantized(node), node.integer("opset") < 13
    axis = x.axis(node.integer("axis"))
    y = view(softmax(merge_trailing(x, axis), -1), x.shape) if is_old else softmax(x, axis)
    return _quantized(node, y, 3)


def _pooled(node: Node, pool: Callable[[Node], Tensor]) -> Tensor:
    """`pool` gets the node with a real, channels-first input."""
    channels = -1 if node.flag("channels_last") else 1
    y = pool(dataclasses.replace(node, operands=[move_axis(_dequantized(node), channels, 1)]))
    return _quantized(node, move_axis(y, 1, channels), 3)


@converts_microsoft("QLinearGlobalAveragePool", _UNARY, "Y:byte", {"channels_last": 0})
def _global_average_pool(node: Node) -> Tensor:
    return _pooled(node, lambda real: convert_as("GlobalAveragePool", real, real.inputs)[0])


@converts_microsoft(
    "QLinearAveragePool",
    _UNARY,
    "Y:byte",
    {
        "auto_pad": "NOTSET",
        **dict.fromkeys(("ceil_mode", "channels_last", "count_include_pad"), 0),
        **dict.fromkeys(("kernel_shape", "pads", "strides"), Kind.INTS),
    },
)
def _average_pool(node: Node) -> Tensor:
    """Unlike in AveragePool, `ceil_mode` applies to VALID, and its overhang is padding."""

    def pool(real: Node) -> Tensor:
        x, window = real.input(), window_of(real)
        ceil_mode = node.flag("ceil_mode") and not pads_to_same(node)
        if node.flag("count_include_pad"):
            return windows.pool(Fn.ADD, x, window, ceil_mode=ceil_mode) / math.prod(window.taps)
        return windows.average_pool(x, window, ceil_mode=ceil_mode)

    return _pooled(node, pool)


@converts_microsoft(
    "QLinearConcat", "Y_scale:f32 Y_zero_point:byte inputs:triple*", "Y:byte", required=("axis",)
)
def _concat(node: Node) -> Tensor:
    inputs, dtype = node.inputs[2:], node.input(1).dtype
    if [x.dtype for x in inputs] != [dtype, F32, dtype] * (len(inputs) // 3):
        raise CompileError(f"each input of {dtype} needs a scale and a zero point after it")
    parts = [_dequantized(node, index) for index in range(2, len(node.operands), 3)]
    return _quantized(node, concat(parts, node.integer("axis")), 0, like=1)


@converts_microsoft(
    "QGemm",
    "A:byte a_scale:f32 a_zero_point:byte B:weight b_scale:f32 b_zero_point:weight C:i32? "
    "y_scale:f32? y_zero_point:byte?",
    "Y:triple",
    {"alpha": 1.0, "transA": 0, "transB": 0},
)
def _gemm(node: Node) -> Tensor:
    def matrix(index: int, flag: str) -> Tensor:
        if (x := node.input(index)).rank != 2:
            raise ShapeError(f"{x.type} is not a matrix")
        return move_axis(x, 0, 1) if node.integer(flag) else x

    sums = code_product(matrix(0, "transA"), node.scalar(2), matrix(3, "transB"), node.input(5))
    if (addend := node.optional(6)) is not None:
        sums = sums + aligned(addend, sums.shape)
    y = decode(sums, node.scalar(1) * by_column(node.input(4), sums) * node.number("alpha"))
    if node.optional(7) is not None:
        y = y / node.scalar(7)
    # As in ONNX Runtime, the result is quantised only if it has a zero point.
    return y if node.optional(8) is None else encode(y, node.scalar(8), node.input(0).dtype)
