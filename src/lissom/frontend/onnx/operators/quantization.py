"""The linear quantisation of tensors, and the products of quantised ones."""

from __future__ import annotations

import math
from collections.abc import Callable

from lissom.compiler.loop.narrow import F16, bit_width, is_bf16, is_e8m0, is_float
from lissom.compiler.loop.scalar import F32, F64, U8, DType
from lissom.compiler.sym import MAX_SIZE
from lissom.errors import CompileError
from lissom.frontend.onnx.node import Node
from lissom.frontend.onnx.registry import convert_as, converts
from lissom.frontend.onnx.weights import element_type
from lissom.frontend.tensors import ShapeError, Tensor
from lissom.frontend.tensors.gguf import FORMATS
from lissom.frontend.tensors.linear import matmul
from lissom.frontend.tensors.quantization import (
    by_blocks,
    centered,
    decode,
    encode,
    quantize_to_range,
)
from lissom.frontend.tensors.shaping import aligned, conform, view


@converts("QuantizeLinear", narrow=True)
def quantize_linear(node: Node) -> Tensor:
    zero = node.optional(2)
    dtype = _stated_dtype(node, "output_dtype", U8 if zero is None else zero.dtype)
    if zero is not None and zero.dtype != dtype:
        raise CompileError(f"the zero point is of {zero.dtype}, but 'output_dtype' is {dtype}")
    node.schema.check_output(0, dtype)
    precision = _precision(node)
    saturate = bit_width(dtype) < 8 or not node.has("saturate") or node.flag("saturate")

    def quantize(x: Tensor, scale: Tensor, zero: Tensor | None = None) -> Tensor:
        steps = x.astype(precision) / scale.astype(precision)
        return encode(steps.widened(), zero, dtype, saturate=saturate)

    return _with_parameters(node, quantize)


def _precision(node: Node) -> DType:
    """The dtype of the division. From opset 23 on, it defaults to the scale's."""
    scale = node.input(1).dtype
    default = F64 if not is_float(scale) else F32 if is_e8m0(scale) or node.version < 23 else scale
    precision = _stated_dtype(node, "precision", default)
    if precision not in (F16, F32, F64) and not is_bf16(precision):
        raise CompileError(f"a division cannot have the precision of {precision}")
    return precision


@converts("DequantizeLinear", narrow=True)
def dequantize_linear(node: Node) -> Tensor:
    dtype = _stated_dtype(node, "output_dtype", node.input(1).dtype)
    node.schema.check_output(0, dtype)
    return _with_parameters(node, decode).astype(dtype)


def _stated_dtype(node: Node, name: str, default: DType) -> DType:
    return element_type(code) if (code := node.integer(name, 0)) else default


def _with_parameters(node: Node, function: Callable[..., Tensor]) -> Tensor:
    """`function` of the first input, and of the scale and any zero point of each element."""
    x, *parameters = (x for x in map(node.optional, range(3)) if x is not None)
    axis, block = node.integer("axis", 1), node.integer("block_size", 0)
    if block < 0:
        raise CompileError(f"the attribute 'block_size' cannot be negative, as {block} is")
    if block and parameters[0].rank:
        if any(parameter.rank != x.rank for parameter in parameters):
            raise ShapeError(f"the scales and zero points of blocks need the rank of {x.type}")
        return by_blocks(function, x, parameters, axis, block)
    return function(x, *(_along(parameter, x, axis) for parameter in parameters))


def _along(parameter: Tensor, x: Tensor, axis: int) -> Tensor:
    """A scale or zero point for all of `x` or for each index of `axis`, made to broadcast."""
    if parameter.type.size == 1:
        return view(parameter, ())
    if parameter.rank > 1:
        raise ShapeError(
            f"a scale or zero point must be a scalar or a vector, not {parameter.type}"
        )
    if not -x.rank <= axis < x.rank:
        message = f"{x.type} has no axis {axis} for {{0}} scales or zero points"
        x.tracer.require_equal(parameter.type.size, 1, message)
        return view(parameter, ())
    return aligned(view(parameter, (*parameter.shape, *[1] * (x.rank - 1 - x.axis(axis)))), x.shape)


def decoded(node: Node, codes: int, scale: int, zero: int) -> Tensor:
    """The input `codes`, dequantised by one scale and an optional zero point."""
    offset = None if node.optional(zero) is None else node.scalar(zero)
    return decode(node.input(codes), node.scalar(scale), offset)


@converts("DynamicQuantizeLinear")
def _dynamic_quantize_linear(node: Node) -> tuple[Tensor, ...]:
    return quantize_to_range(node.input())


@converts("MatMulInteger")
def _matmul_integer(node: Node) -> Tensor:
    return code_product(node.input(0), node.optional(2), node.input(1), node.optional(3))


def code_product(a: Tensor, a_zero: Tensor | None, b: Tensor, b_zero: Tensor | None) -> Tensor:
    """`(a - a_zero) @ (b - b_zero)`. Zero points may be by row of `a`, and by column of `b`."""
    a = centered(a, None if a_zero is None else by_row(a_zero, a))
    b = centered(b, None if b_zero is None else by_column(b_zero, b))
    return matmul(a, b) if a.dtype == b.dtype else matmul(a.astype(F32), b.astype(F32))


def by_row(parameter: Tensor, matrix: Tensor) -> Tensor:
    return parameter if parameter.rank > 1 else _along(parameter, matrix, -2)


def by_column(parameter: Tensor, matrix: Tensor) -> Tensor:
    return parameter if parameter.rank > 1 else _along(parameter, matrix, max(matrix.rank - 1, 1))


@converts("QLinearMatMul", narrow=True)
def _quantized_matmul(node: Node) -> Tensor:
    a, a_scale, a_zero, b, b_scale, b_zero, y_scale, y_zero = node.inputs
    product = code_product(a, a_zero, b, b_zero)
    scale = by_row(a_scale, product).widened() * by_column(b_scale, product).widened()
    steps = decode(product, scale / by_row(y_scale, product).widened())
    return encode(steps, aligned(by_row(y_zero, product), steps.shape), y_zero.dtype)


@converts("ConvInteger")
def _conv_integer(node: Node) -> Tensor:
    return _code_convolution(node, node.input(1), node.optional(3), None)


@converts("QLinearConv")
def _quantized_conv(node: Node) -> Tensor:
    sums = _code_convolution(node, node.input(3), node.input(5), node.optional(8))
    scale = node.scalar(1) * _along(node.input(4), sums, 1) / node.scalar(6)
    return encode(decode(sums, scale), node.scalar(7), node.input(7).dtype)


def _code_convolution(
    node: Node, weights: Tensor, zero: Tensor | None, bias: Tensor | None
) -> Tensor:
    """Convolves the first input, whose zero point is the third. Padding is the real number 0."""
    x = centered(node.input(), None if node.optional(2) is None else node.scalar(2))
    weights = centered(weights, None if zero is None else _along(zero, weights, 0))
    return convert_as("Conv", node, [x, weights, bias])[0]


@converts("DequantizePacked")
def _dequantize_packed(node: Node) -> Tensor:
    packing = node.choice("format", {f"gguf:{name}": packing for name, packing in FORMATS.items()})
    shape, dtype = node.integers("shape"), node.dtype("output_dtype")
    node.schema.check_output(0, dtype)
    if (
        not shape
        or not all(0 <= size <= MAX_SIZE for size in shape)
        or shape[-1] % packing.elements
    ):
        raise ShapeError(f"the shape {shape} does not end in whole blocks of {packing.elements}")
    count = math.prod(shape) // packing.elements
    payload = conform(node.input(), [count * packing.nbytes], "the payload")
    return view(packing.decode(view(payload, [count, packing.nbytes])), shape).astype(dtype)
