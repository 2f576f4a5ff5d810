"""Keeps constant weights that are quantised, where the rows are not, as small as they came."""

from __future__ import annotations

import functools
import math

import numpy as np

from lissom.compiler.graph.builder import Builder, Rule
from lissom.compiler.graph.ir import Value
from lissom.compiler.graph.structure import Constant, Data
from lissom.compiler.graph.types import Array, TensorType, concrete
from lissom.compiler.loop.narrow import BF16, bit_width, finite_range, wide_dtype
from lissom.compiler.loop.scalar import F32, I8, U8, U32
from lissom.compiler.ops import MatMul
from lissom.compiler.ops.encodings import BLOCK, Blocks, Fields
from lissom.compiler.passes.blocks import quantized_rows
from lissom.compiler.passes.codes import Coded, Spread, as_coded
from lissom.compiler.passes.fold import deferred
from lissom.compiler.passes.numerics import Numerics
from lissom.compiler.passes.products import Encoded, packed_matmul


def coded_weight_rules(numerics: Numerics) -> tuple[Rule, ...]:
    return ((MatMul, functools.partial(_matmul, numerics)),)


def _matmul(numerics: Numerics, builder: Builder, op: MatMul, a: Value, b: Value) -> Value | None:
    is_matrix = all(size == 1 for size in b.shape[:-2]) and b.shape[-1] != 1 and 0 not in b.shape
    coded = as_coded(builder, b) if is_matrix and b.dtype == F32 else None
    if not coded or not coded.scale or deferred(b) is None:
        return None
    weights = _Weights(coded)
    if weights.block % (32 // weights.bits):
        return None
    encoding = (weights.as_blocks() if numerics.weight_bits else None) or weights.as_fields()

    def encode(rows: Value, _: Value) -> Encoded:
        lines = builder.emit(Constant(weights.encoded(encoding)))
        if isinstance(encoding, Fields):
            return Encoded(rows, lines, encoding)
        codes, scales = quantized_rows(builder, rows, numerics.rows)
        return Encoded(codes, lines, encoding, (scales,))

    return packed_matmul(builder, a, b, encode)


class _Weights:
    """A matrix, with its codes and zero points raised so that the least code is 0."""

    def __init__(self, coded: Coded) -> None:
        self._coded, dtype = coded, coded.codes.dtype
        self._depth, self._columns = concrete(coded.codes.shape[-2:])
        self._lift = -int(finite_range(dtype)[0])
        self.bits = bit_width(dtype)
        runs = [x.runs[-2] for x in coded.parameters if not x.is_uniform_along(-2)]
        self.block = math.gcd(*runs) or -(-self._depth // BLOCK) * BLOCK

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
        coded, lines = self._coded, encoding.lines(self._depth, U8)
        assert coded.scale is not None
        scale = coded.scale

        def compute() -> Array:
            wide = _read(coded.codes).astype(wide_dtype(coded.codes.dtype))
            codes: Array = np.zeros((self._depth + -self._depth % block, self._columns), U8)
            codes[: self._depth] = wide.view(U8).reshape(self._depth, -1) + np.uint8(self._lift)
            codes = codes.reshape(-1, block, self._columns)
            zeros, scales = self._zeros(block), self._by_block(scale, block)
            if isinstance(encoding, Fields):
                return encoding.encode(codes, zeros, scales)
            if encoding.bits == 8:
                codes, zeros = (codes ^ 128).view(I8), zeros - 128
            return encoding.encode(codes, zeros.astype(U8), scales.astype(BF16))

        sources = [(deferred(x.value), x.runs) for x in coded.parameters]
        key = (encoding, deferred(coded.codes), *sources)
        return Data(TensorType(U32, (lines, self._columns)), compute, key, depth=1)

    def _zeros(self, block: int) -> Array:
        if self._coded.zero is None:
            return np.full((-(-self._depth // block), 1, self._columns), self._lift, F32)
        return self._by_block(self._coded.zero, block) + self._lift

    def _by_block(self, spread: Spread, block: int) -> Array:
        table = _read(spread.value).astype(F32).reshape(concrete(spread.value.shape[-2:]))
        firsts = np.arange(0, self._depth, block), np.arange(self._columns)
        for axis, first, run in zip((0, 1), firsts, spread.runs[-2:], strict=True):
            table = table.take(first // run, axis, mode="clip")
        return table[:, None]


def _read(x: Value) -> Array:
    data = deferred(x)
    assert data is not None
    return data.read()
