"""The quantised operators that ONNX Runtime's quantiser and optimiser write."""

from __future__ import annotations

from lissom.compiler import sym
from lissom.compiler.loop.scalar import U8
from lissom.errors import CompileError
from lissom.frontend.onnx.microsoft import converts_microsoft
from lissom.frontend.onnx.node import Node
from lissom.frontend.onnx.operators.quantization import (
    by_column,
    by_row,
    code_product,
    dequantize_linear,
    quantize_linear,
)
from lissom.frontend.tensors import Tensor
from lissom.frontend.tensors.creation import full
from lissom.frontend.tensors.indexing import narrow, take
from lissom.frontend.tensors.linear import matmul
from lissom.frontend.tensors.quantization import bit_fields, by_blocks, decode, quantize_to_range
from lissom.frontend.tensors.shaping import aligned, conform, transpose, view

converts_microsoft(
    "QuantizeLinear", "x y_scale y_zero_point:code?", "y:code", {"axis": 1}, narrow=True
)(quantize_linear)
converts_microsoft(
    "DequantizeLinear", "x:code x_scale x_zero_point:code?", "y", {"axis": 1}, narrow=True
)(dequantize_linear)


@converts_microsoft(
    "MatMulIntegerToFloat",
    "A:byte B:weight a_scale b_scale a_zero_point:byte? b_zero_point:weight? bias?",
)
def _matmul_integer_to_float(node: Node) -> Tensor:
    sums = code_product(node.input(0), node.optional(4), node.input(1), node.optional(5))
    scale = by_row(node.input(2), sums) * by_column(node.input(3), sums)
    return _biased(decode(sums, scale).astype(scale.dtype), node.optional(6))


@converts_microsoft("DynamicQuantizeMatMul", "A B:weight b_scale b_zero_point:weight? bias?")
def _dynamic_quantize_matmul(node: Node) -> Tensor:
    a, a_scale, a_zero = quantize_to_range(node.input(0))
    sums = code_product(a, a_zero, node.input(1), node.optional(3))
    scale = a_scale * by_column(node.input(2), sums)
    return _biased(decode(sums, scale).astype(scale.dtype), node.optional(4))


# `accuracy_level` allows a coarser product, and does not ask for one.
@converts_microsoft(
    "MatMulNBits",
    "A B:u8 scales zero_points:offset? g_idx:i32? bias?",
    attributes={"bits": 4, "accuracy_level": 0},
    required=("K", "N", "block_size"),
)
def _matmul_n_bits(node: Node) -> Tensor:
    depth, columns, block, bits = map(node.integer, ("K", "N", "block_size", "bits"))
    if bits not in (2, 4, 8):
        raise CompileError(f"bits={bits} is not supported, only 2, 4 and 8")
    if not all(0 < size <= sym.MAX_SIZE for size in (depth, columns, block)) or block % 8:
        raise CompileError("'K', 'N' and 'block_size' must be positive, the last a multiple of 8")
    count = -(-depth // block)

    def table(index: int, width: int) -> Tensor:
        x, name = node.input(index), node.schema.input_name(index)
        message = f"'{name}' has {{0}} elements, but needs {{1}}"
        node.tracer.require_equal(x.type.size, columns * width, message)
        return view(x, [columns, width])

    def unpacked(index: int, length: int) -> Tensor:
        return bit_fields(table(index, -(-length * bits // 8)), bits)

    codes, scales = narrow(unpacked(1, count * block), 1, 0, depth), table(2, count)
    if (given := node.optional(3)) is None:
        zeros = full(scales.shape, codes.scalar(2 ** (bits - 1)))
    else:
        zeros = narrow(unpacked(3, count), 1, 0, count) if given.dtype == U8 else table(3, count)
    if (groups := node.optional(4)) is None:
        weights = by_blocks(decode, codes, [scales, zeros], 1, block)
    else:
        groups = conform(groups, [depth], "'g_idx'")
        weights = decode(codes, take(scales, groups, 1), take(zeros, groups, 1))
    a = node.input()
    return _biased(matmul(a, transpose(weights, [1, 0]).astype(a.dtype)), node.optional(5))


def _biased(x: Tensor, bias: Tensor | None) -> Tensor:
    return x if bias is None else x + aligned(bias, x.shape)
