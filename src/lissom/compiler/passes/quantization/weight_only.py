"""Keeps a model's quantised weights at their size, where its activations are floats."""

from __future__ import annotations

import functools
import math

import numpy as np

from lissom.compiler.graph.builder import Builder, Rule
from lissom.compiler.graph.ir import Value
from lissom.compiler.graph.structure import Constant, Data
from lissom.compiler.graph.types import Array, TensorType, concrete
from lissom.compiler.loop.narrow import (
    bf16,
    bit_width,
    finite_range,
    wide_dtype,
)
from lissom.compiler.loop.scalar import F32, I8, U8, U32
from lissom.compiler.ops import MatMul
from lissom.compiler.ops.encodings import BLOCK, Blocks, Fields
from lissom.compiler.passes.fold import constant_data
from lissom.compiler.passes.numerics import Numerics
from lissom.compiler.passes.packed_products import Encoded, packed_matmul
from lissom.compiler.passes.quantization.blockwise import quantize_rows
from lissom.compiler.passes.quantization.dequantize import Quantized, QuantParam, as_quantized


def weight_only_rules(numerics: Numerics) -> tuple[Rule, ...]:
    return ((MatMul, functools.partial(_matmul, numerics)),)


def _matmul(numerics: Numerics, builder: Builder, op: MatMul, a: Value, b: Value) -> Value | None:
    is_matrix = all(size == 1 for size in b.shape[:-2]) and b.shape[-1] != 1 and 0 not in b.shape
    quantized = as_quantized(builder, b) if is_matrix and b.dtype == F32 else None
    if not quantized or not quantized.scale or constant_data(b) is None:
        return None
    weights = _Weights(quantized)
    if weights.block % (32 // weights.bits):
        return None
    encoding = (weights.as_blocks() if numerics.weight_bits else None) or weights.as_fields()

    def encode(rows: Value, _: Value) -> Encoded:
        lines = builder.emit(Constant(weights.encoded(encoding)))
        if isinstance(encoding, Fields):
            return Encoded(rows, lines, encoding)
        codes, scales = quantize_rows(builder, rows, numerics.activation_dtype)
        return Encoded(codes, lines, encoding, (scales,))

    return packed_matmul(builder, a, b, encode)


class _Weights:
    """A quantised matrix, with its codes and zero points offset so that the least code is 0."""

    def __init__(self, quantized: Quantized) -> None:
        self._quantized, dtype = quantized, quantized.codes.dtype
        self._depth, self._columns = concrete(quantized.codes.shape[-2:])
        self._offset = -int(finite_range(dtype)[0])
        self.bits = bit_width(dtype)
        sizes = [x.block_sizes[-2] for x in quantized.parameters if not x.is_uniform_along(-2)]
        self.block = math.gcd(*sizes) or -(-self._depth // BLOCK) * BLOCK

    def as_fields(self) -> Fields:
        zeros = self._zeros(self.block)
        is_uniform = (zeros == zeros.flat[0]).all()
        return Fields(self.bits, self.block, float(zeros.flat[0]) if is_uniform else None)

    def as_blocks(self) -> Blocks | None:
        allowed = [128] if self.bits == 8 else range(16)
        fits = self.block % BLOCK == 0 and np.isin(self._zeros(self.block), allowed).all()
        return Blocks(max(self.bits, 4)) if fits else None

    def encoded(self, encoding: Fields | Blocks) -> Data:
        block = encoding.block if isinstance(encoding, Fields) else BLOCK
        quantized, lines = self._quantized, encoding.lines(self._depth, U8)
        assert quantized.scale is not None
        scale = quantized.scale

        def compute() -> Array:
            wide = _read(quantized.codes).astype(wide_dtype(quantized.codes.dtype))
            codes: Array = np.zeros((self._depth + -self._depth % block, self._columns), U8)
            codes[: self._depth] = wide.view(U8).reshape(self._depth, -1) + np.uint8(self._offset)
            codes = codes.reshape(-1, block, self._columns)
            zeros, scales = self._zeros(block), self._by_block(scale, block)
            if isinstance(encoding, Fields):
                return encoding.encode(codes, zeros, scales)
            if encoding.bits == 8:
                codes, zeros = (codes ^ 128).view(I8), zeros - 128
            return encoding.encode(codes, zeros.astype(U8), scales.astype(bf16()))

        sources = [(constant_data(x.value), x.block_sizes) for x in quantized.parameters]
        key = (encoding, constant_data(quantized.codes), *sources)
        return Data(TensorType(U32, (lines, self._columns)), compute, key, depth=1)

    def _zeros(self, block: int) -> Array:
        if self._quantized.zero is None:
            return np.full((-(-self._depth // block), 1, self._columns), self._offset, F32)
        return self._by_block(self._quantized.zero, block) + self._offset

    def _by_block(self, param: QuantParam, block: int) -> Array:
        table = _read(param.value).astype(F32).reshape(concrete(param.value.shape[-2:]))
        firsts = np.arange(0, self._depth, block), np.arange(self._columns)
        for axis, first, run in zip((0, 1), firsts, param.block_sizes[-2:], strict=True):
            table = table.take(first // run, axis, mode="clip")
        return table[:, None]


def _read(x: Value) -> Array:
    data = constant_data(x)
    assert data is not None
    return data.read()
