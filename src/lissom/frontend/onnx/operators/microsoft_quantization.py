"""The quantised operators that ONNX Runtime's quantiser and optimiser write."""

from __future__ import annotations

import dataclasses

from lissom.compiler import sym
from lissom.compiler.loop.scalar import I64, U8
from lissom.errors import CompileError, UnsupportedError
from lissom.frontend.onnx.microsoft import Kind, converts_microsoft, refuse_attributes
from lissom.frontend.onnx.node import Node
from lissom.frontend.onnx.operators.microsoft_attention import ATTENTION_ATTRIBUTES, self_attention
from lissom.frontend.onnx.operators.quantization import (
    by_column,
    by_row,
    code_product,
    decoded,
    dequantize_linear,
    quantize_linear,
)
from lissom.frontend.onnx.registry import convert_as
from lissom.frontend.tensors import ShapeError, Tensor
from lissom.frontend.tensors.arithmetic import where
from lissom.frontend.tensors.creation import full
from lissom.frontend.tensors.indexing import narrow, take
from lissom.frontend.tensors.linear import matmul
from lissom.frontend.tensors.quantization import (
    bit_fields,
    by_blocks,
    decode,
    quantize_to_range,
    take_codes,
)
from lissom.frontend.tensors.shaping import aligned, conform, move_axis, transpose, view
from lissom.frontend.tensors.sizes import size_scalar
from lissom.runtime.dtypes import from_name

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


@converts_microsoft(
    "QAttention",
    "input:byte weight:weight bias input_scale weight_scale mask_index:i32? "
    "input_zero_point:byte? weight_zero_point:weight? past?",
    "output present?",
    {**ATTENTION_ATTRIBUTES, "do_rotary": 0, "past_present_share_buffer": 0},
    required=("num_heads",),
)
def _quantized_attention(node: Node) -> list[Tensor]:
    refuse_attributes(node, {"do_rotary": 0, "past_present_share_buffer": 0})
    sums = code_product(node.input(0), node.optional(6), node.input(1), node.optional(7))
    scale = node.scalar(3) * by_column(node.input(4), sums)
    as_attention = dataclasses.replace(node, operands=[*map(node.optional, (0, 1, 2, 5, 8))])
    return self_attention(as_attention, decode(sums, scale).astype(scale.dtype))


@converts_microsoft(
    "DynamicQuantizeLSTM",
    "X W:weight R:weight B? sequence_lens:i32? initial_h? initial_c? P? "
    "W_scale W_zero_point:weight R_scale R_zero_point:weight",
    "Y? Y_h? Y_c?",
    {
        "activation_alpha": Kind.FLOATS,
        "activation_beta": Kind.FLOATS,
        "activations": Kind.STRINGS,
        "clip": Kind.FLOAT,
        "direction": "forward",
        "hidden_size": Kind.INT,
        "input_forget": 0,
    },
)
def _dynamic_quantize_lstm(node: Node) -> list[Tensor]:
    """The activations stay floats: the operator does not define how they are quantised."""
    operands = [node.optional(index) for index in range(8)]
    for index, first in ((1, 8), (2, 10)):
        codes, scale, zero = map(node.input, (index, first, first + 1))
        if codes.rank != 3 or not {scale.rank, zero.rank} <= {1, 2}:
            raise ShapeError("the weights need 3 axes, and their scales and zero points 1 or 2")
        scale, zero = (view(x, (*x.shape, 1, 1)[:3]) for x in (scale, zero))
        operands[index] = decode(move_axis(codes, 1, 2), scale, zero).astype(scale.dtype)
    return convert_as("LSTM", node, operands)


_EMBEDDED = ("word_embedding", "position_embedding", "segment_embedding?", "gamma", "beta")


def _each_embedded(suffix: str) -> str:
    return " ".join(name.rstrip("?") + suffix + "?" * name.endswith("?") for name in _EMBEDDED)


@converts_microsoft(
    "QEmbedLayerNormalization",
    f"input_ids:i32 segment_ids:i32? {_each_embedded(':byte')} mask:i32? "
    f"{_each_embedded('_scale:f32')} {_each_embedded('_zero_point:byte')}",
    "output:f32 mask_index:i32?",
    {"epsilon": 1e-12, "mask_index_type": 1},
)
def _quantized_embed_layer_normalization(node: Node) -> list[Tensor]:
    if (node.optional(4) is None) != (node.optional(10) is None):
        raise CompileError("'segment_embedding' and its scale must be given together")
    operands = [node.optional(index) for index in range(8)]
    for index in range(2, 7):
        if operands[index] is not None:
            operands[index] = decoded(node, index, index + 6, index + 11)
    return convert_as("EmbedLayerNormalization", node, operands, "com.microsoft")


_CODES = {2: "uint2", 4: "uint4", 8: "uint8"}


# `accuracy_level` allows a coarser product, and does not ask for one.
@converts_microsoft(
    "MatMulNBits",
    "A B:u8 scales zero_points:offset? g_idx:i32? bias?",
    attributes={"bits": 4, "accuracy_level": 0},
    required=("K", "N", "block_size"),
)
def _matmul_n_bits(node: Node) -> Tensor:
    depth, columns, block, bits = map(node.integer, ("K", "N", "block_size", "bits"))
    if bits not in _CODES:
        raise UnsupportedError(f"bits={bits} is not supported, only 2, 4 and 8")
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
    codes = codes.astype(from_name(_CODES[bits]))
    if (groups := node.optional(4)) is None:
        weights = by_blocks(decode, codes, [scales, zeros], 1, block)
    else:
        groups = conform(groups, [depth], "'g_idx'")
        weights = decode(codes, take(scales, groups, 1), take(zeros, groups, 1))
    a = node.input()
    return _biased(matmul(a, transpose(weights, [1, 0]).astype(a.dtype)), node.optional(5))


@converts_microsoft(
    "GatherBlockQuantized",
    "data:table indices:index scales zero_points:table?",
    attributes={"bits": 4, "block_size": 128, "gather_axis": 0, "quantize_axis": 1},
    narrow=True,
)
def _gather_block_quantized(node: Node) -> Tensor:
    data, indices, scales = node.input(0), node.input(1).astype(I64), node.input(2)
    bits, block = node.integer("bits"), node.integer("block_size")
    rows, axis = (data.axis(node.integer(name)) for name in ("gather_axis", "quantize_axis"))
    is_packed = data.dtype == U8
    if bits not in (_CODES if is_packed else (4,)):
        raise UnsupportedError(f"bits={bits} is not supported for {data.dtype}")
    if block < 16 or block & (block - 1):
        raise CompileError(f"'block_size' must be a power of two from 16 on, not {block}")
    if is_packed and (rows != 0 or axis != data.rank - 1 or axis == 0):
        raise CompileError("uint8 data is gathered along its first axis, with blocks on its last")
    given = [scales] if (zeros := node.optional(3)) is None else [scales, zeros]
    if any(x.rank != data.rank for x in given):
        raise ShapeError(f"the scales and zero points need the rank of {data.type}")
    length = data.shape[axis] * (8 // bits if is_packed else 1)
    shape = (*data.shape[:axis], sym.ceildiv(length, block), *data.shape[axis + 1 :])
    scales = conform(scales, shape, "'scales'")

    codes, picks = take_codes(data, indices, rows), indices
    if axis == rows:
        wrapped = where(indices < 0, indices + size_scalar(node.tracer, length), indices)
        picks = wrapped >> (block.bit_length() - 1)
    else:
        axis += (indices.rank - 1) * (axis > rows)
    parameters = [take(scales, picks, rows)]
    if is_packed:
        codes = bit_fields(codes, bits)
    if zeros is not None:
        width = sym.ceildiv(shape[-1] * bits, 8) if is_packed else shape[-1]
        zeros = take(conform(zeros, (*shape[:-1], width), "'zero_points'"), picks, rows)
        parameters.append(narrow(bit_fields(zeros, bits), -1, 0, shape[-1]) if is_packed else zeros)
    elif is_packed:
        parameters.append(full(parameters[0].shape, codes.scalar(2 ** (bits - 1))))
    if picks is not indices:
        return decode(codes, *parameters).astype(scales.dtype)
    return by_blocks(decode, codes, parameters, axis, block).astype(scales.dtype)


def _biased(x: Tensor, bias: Tensor | None) -> Tensor:
    return x if bias is None else x + aligned(bias, x.shape)
