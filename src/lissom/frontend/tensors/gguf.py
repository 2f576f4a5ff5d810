"""Decodes the block formats of GGUF files. Every tensor here has one row for each block."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from lissom.compiler import sym
from lissom.compiler.graph.types import Array
from lissom.compiler.loop.narrow import F16
from lissom.compiler.loop.scalar import F32, I32
from lissom.errors import UnsupportedError
from lissom.frontend.tensors.arithmetic import equal, where
from lissom.frontend.tensors.casts import reinterpret
from lissom.frontend.tensors.indexing import narrow, take
from lissom.frontend.tensors.quantization import bit_fields
from lissom.frontend.tensors.shaping import concat, merge_trailing, stack, view
from lissom.frontend.tensors.tensor import Tensor, constant

_CURVE = (-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113)
"""The values of IQ4's 4-bit codes."""
_TWICE_E2M1 = (0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12)


@dataclass(frozen=True)
class _Block:
    """Reads fields by their offsets in bytes. Integers come as int32."""

    rows: Tensor

    def bytes(self, start: int, count: int, step: int = 1) -> Tensor:
        return narrow(self.rows, 1, start, count, step).astype(I32)

    def signed(self, start: int, count: int) -> Tensor:
        return (self.bytes(start, count) ^ 128) - 128

    def shorts(self, start: int, count: int, step: int = 2) -> Tensor:
        return self.bytes(start, count, step) | self.bytes(start + 1, count, step) << 8

    def longs(self, start: int, count: int, step: int = 4) -> Tensor:
        return self.shorts(start, count, step) | self.shorts(start + 2, count, step) << 16

    def half(self, start: int) -> Tensor:
        return _as_half(self.shorts(start, 1))

    def fields(self, start: int, count: int, bits: int, run: int = 1) -> Tensor:
        """Each `run` of the `count` bytes gives its lowest fields first, then the next ones."""
        runs = _grouped(self.bytes(start, count), count // run)
        planes = [(runs >> shift) & (2**bits - 1) for shift in range(0, 8, bits)]
        return merge_trailing(stack(planes, 2), 1)


@dataclass(frozen=True)
class Format:
    elements: int
    nbytes: int
    _decode: Callable[[_Block], Tensor]

    def decode(self, rows: Tensor) -> Tensor:
        """uint8 `[blocks, nbytes]` as float32 `[blocks, elements]`."""
        return self._decode(_Block(rows))


def _as_half(bits: Tensor) -> Tensor:
    return reinterpret(bits.astype(np.dtype(np.uint16)), F16).widened()


def _grouped(x: Tensor, groups: sym.Dim) -> Tensor:
    return view(x, (x.shape[0], groups, sym.floordiv(x.shape[1], groups)))


def _scaled(scales: Tensor, *factors: Tensor) -> Tensor:
    """A product from left to right, where an element serves a group of the next factor's."""
    for factor in factors:
        count = scales.shape[1]
        product = _grouped(scales, count) * _grouped(factor, count).astype(F32)
        scales = merge_trailing(product, 1)
    return scales


def _less(x: Tensor, offsets: Tensor) -> Tensor:
    count = offsets.shape[1]
    return merge_trailing(_grouped(x, count) - _grouped(offsets, count), 1)


def _looked_up(table: Array | tuple[int, ...], indices: Tensor) -> Tensor:
    return merge_trailing(take(constant(indices.tracer, table, F32), indices, 0), 1)


def _five_bits(block: _Block, start: int) -> Tensor:
    return block.fields(start + 4, 16, 4, 16) | block.fields(start, 4, 1) << 4


def _q8_k(block: _Block) -> Tensor:
    return _scaled(reinterpret(block.longs(0, 1), F32), block.signed(4, 256))


def _q2_k(block: _Block) -> Tensor:
    pairs = block.bytes(0, 16)
    values = _scaled(block.half(80), pairs & 15, block.fields(16, 64, 2, 32))
    return _less(values, _scaled(block.half(82), pairs >> 4))


def _q3_k(block: _Block) -> Tensor:
    scales = block.fields(96, 8, 4, 8) | block.fields(104, 4, 2, 4) << 4
    codes = block.fields(32, 64, 2, 32) | block.fields(0, 32, 1, 32) << 2
    return _scaled(block.half(108), scales - 32, codes - 4)


def _with_minima(block: _Block, codes: Tensor) -> Tensor:
    """Q4_K and Q5_K: eight scales and eight minima of 6 bits share 12 bytes."""
    first, second, nibbles = (block.bytes(start, 4) for start in (4, 8, 12))
    scales = concat([first & 63, nibbles & 15 | first >> 6 << 4], 1)
    minima = concat([second & 63, nibbles >> 4 | second >> 6 << 4], 1)
    return _less(_scaled(block.half(0), scales, codes), _scaled(block.half(2), minima))


def _q5_k(block: _Block) -> Tensor:
    return _with_minima(block, block.fields(48, 128, 4, 32) | block.fields(16, 32, 1, 32) << 4)


def _q6_k(block: _Block) -> Tensor:
    codes = block.fields(0, 128, 4, 64) | block.fields(128, 64, 2, 32) << 4
    return _scaled(block.half(208), block.signed(192, 16), codes - 32)


def _iq4_xs(block: _Block) -> Tensor:
    scales = block.fields(4, 4, 4) | block.fields(2, 2, 2) << 4
    return _scaled(block.half(0), scales - 32, _looked_up(_CURVE, block.fields(8, 128, 4, 16)))


def _tq1_0(block: _Block) -> Tensor:
    """A byte is a fraction, whose ternary places are the codes."""
    digits = [
        (block.bytes(start, count) * 3**place & 255) * 3 >> 8
        for start, count, places in ((0, 32, 5), (32, 16, 5), (48, 4, 4))
        for place in range(places)
    ]
    return _scaled(block.half(52), concat(digits, 1) - 1)


def _mxfp4(block: _Block) -> Tensor:
    exponent = block.bytes(0, 1)
    half_scale = reinterpret(where(exponent < 2, (exponent + 1) << 21, (exponent - 1) << 23), F32)
    return _scaled(half_scale, _looked_up(_TWICE_E2M1, block.fields(1, 16, 4, 16)))


def _nvfp4(block: _Block) -> Tensor:
    """The scales are e4m3 without a sign. The one byte that would be NaN is 0."""
    codes = block.bytes(0, 4)
    normal = reinterpret(((codes & 127) << 20) + (119 << 23), F32)
    half_scales = where(codes & 127 < 8, (codes & 7).astype(F32) / 1024, normal)
    half_scales = where(equal(codes, 127), 0, half_scales)
    return _scaled(half_scales, _looked_up(_TWICE_E2M1, block.fields(4, 32, 4, 8)))


@functools.cache
def _codebook(name: str) -> Array:
    """Rows of 4 or 8 numbers. They are ggml's tables, which the onnx package carries."""
    try:
        from onnx.reference.ops._gguf_codebooks import CODEBOOKS
    except ImportError as error:
        raise UnsupportedError("the installed onnx lacks the codebook of this format") from error
    width, levels, bits, digits = CODEBOOKS[f"{name}_grid"]
    stream = np.unpackbits(np.frombuffer(bytes.fromhex(digits), np.uint8), bitorder="little")
    return np.take(levels, stream.reshape(-1, width, bits) @ (1 << np.arange(bits)))


def _signed(magnitudes: Tensor, sign_bits: Tensor) -> Tensor:
    return where(equal(sign_bits, 0), magnitudes, -magnitudes)


def _even_signs(sevens: Tensor) -> Tensor:
    """Eight sign bits for each seven: the last makes the number of minus signs even."""
    parity = sevens ^ sevens >> 4
    parity = parity ^ parity >> 2
    return bit_fields(sevens | ((parity ^ parity >> 1) & 1) << 7, 1)


def _lattice(block: _Block, book: str, indices: Tensor, scales: Tensor, unit: float) -> Tensor:
    """The magnitudes of the IQ formats, whose scales count odd multiples of a `unit`."""
    odd = (scales * 2 + 1).astype(F32) * unit
    return _scaled(block.half(0), odd, _looked_up(_codebook(book), indices))


def _xxs(block: _Block, book: str, indices: Tensor, words: Tensor, unit: float) -> Tensor:
    """A word holds the signs and the scale of 32 elements."""
    magnitudes = _lattice(block, book, indices, (words >> 28) & 15, unit)
    return _signed(magnitudes, _even_signs(bit_fields(words, 7, range(0, 28, 7))))


def _iq2_xxs(block: _Block) -> Tensor:
    indices = bit_fields(block.longs(2, 8, 8), 8, range(0, 32, 8))
    return _xxs(block, "iq2xxs", indices, block.longs(6, 8, 8), 1 / 8)


def _iq2_xs(block: _Block) -> Tensor:
    words = block.shorts(2, 32)
    magnitudes = _lattice(block, "iq2xs", words & 511, block.fields(66, 8, 4), 1 / 8)
    return _signed(magnitudes, _even_signs(words >> 9))


def _iq2_s(block: _Block) -> Tensor:
    indices = block.bytes(2, 32) | block.fields(66, 8, 2) << 8
    magnitudes = _lattice(block, "iq2s", indices, block.fields(74, 8, 4), 1 / 8)
    return _signed(magnitudes, block.fields(34, 32, 1))


def _iq3_s(block: _Block) -> Tensor:
    indices = block.bytes(2, 64) | block.fields(66, 8, 1) << 8
    magnitudes = _lattice(block, "iq3s", indices, block.fields(106, 4, 4), 1)
    return _signed(magnitudes, block.fields(74, 32, 1))


def _iq1(scale: Tensor, scales: Tensor, indices: Tensor, is_lowered: Tensor) -> Tensor:
    shifts = is_lowered.astype(F32) / 4 - 1 / 8
    return _scaled(scale, scales * 2 + 1, _less(_looked_up(_codebook("iq1s"), indices), shifts))


def _iq1_s(block: _Block) -> Tensor:
    words = block.shorts(34, 8)
    indices = block.bytes(2, 32) | bit_fields(words, 3, range(0, 12, 3)) << 8
    return _iq1(block.half(0), (words >> 12) & 7, indices, words >> 15)


def _iq1_m(block: _Block) -> Tensor:
    """The block's own scale is spread over the top bits of the four words of scales."""
    high, scales = block.fields(32, 16, 4), bit_fields(block.shorts(48, 4), 3, range(0, 12, 3))
    a, b, c, d = (block.bytes(49 + 2 * n, 1) >> 4 << 4 * n for n in range(4))
    return _iq1(_as_half(a | b | c | d), scales, block.bytes(0, 32) | (high & 7) << 8, high >> 3)


def _uniform(codes: Callable[[_Block], Tensor], scale_at: int = 0) -> Callable[[_Block], Tensor]:
    return lambda block: _scaled(block.half(scale_at), codes(block))


def _affine(codes: Callable[[_Block], Tensor]) -> Callable[[_Block], Tensor]:
    return lambda block: _scaled(block.half(0), codes(block)) + block.half(2)


FORMATS = {
    "q4_0": Format(32, 18, _uniform(lambda b: b.fields(2, 16, 4, 16) - 8)),
    "q4_1": Format(32, 20, _affine(lambda b: b.fields(4, 16, 4, 16))),
    "q5_0": Format(32, 22, _uniform(lambda b: _five_bits(b, 2) - 16)),
    "q5_1": Format(32, 24, _affine(lambda b: _five_bits(b, 4))),
    "q8_0": Format(32, 34, _uniform(lambda b: b.signed(2, 32))),
    "q8_1": Format(32, 36, _uniform(lambda b: b.signed(4, 32))),
    "q1_0": Format(128, 18, _uniform(lambda b: b.fields(2, 16, 1) * 2 - 1)),
    "q2_0": Format(64, 18, _uniform(lambda b: b.fields(2, 16, 2) - 1)),
    "q2_k": Format(256, 84, _q2_k),
    "q3_k": Format(256, 110, _q3_k),
    "q4_k": Format(256, 144, lambda b: _with_minima(b, b.fields(16, 128, 4, 32))),
    "q5_k": Format(256, 176, _q5_k),
    "q6_k": Format(256, 210, _q6_k),
    "q8_k": Format(256, 292, _q8_k),
    "iq1_s": Format(256, 50, _iq1_s),
    "iq1_m": Format(256, 56, _iq1_m),
    "iq2_xxs": Format(256, 66, _iq2_xxs),
    "iq2_xs": Format(256, 74, _iq2_xs),
    "iq2_s": Format(256, 82, _iq2_s),
    "iq3_xxs": Format(256, 98, lambda b: _xxs(b, "iq3xxs", b.bytes(2, 64), b.longs(66, 8), 1 / 4)),
    "iq3_s": Format(256, 110, _iq3_s),
    "iq4_nl": Format(32, 18, _uniform(lambda b: _looked_up(_CURVE, b.fields(2, 16, 4, 16)))),
    "iq4_xs": Format(256, 136, _iq4_xs),
    "tq1_0": Format(256, 54, _tq1_0),
    "tq2_0": Format(256, 66, _uniform(lambda b: b.fields(0, 64, 2, 32) - 1, 64)),
    "mxfp4": Format(32, 17, _mxfp4),
    "nvfp4": Format(64, 36, _nvfp4),
}
