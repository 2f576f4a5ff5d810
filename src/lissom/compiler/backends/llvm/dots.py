"""Dot products of words: one instruction where the CPU has it, and the same sum where not."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from lissom.compiler.backends.llvm.writer import Register, Writer, constant
from lissom.compiler.loop.narrow import bf16
from lissom.compiler.loop.scalar import F32, I32, U32, Fn

_I16 = np.dtype(np.int16)


@dataclass(frozen=True)
class DotInstruction:
    feature: str
    fn: Fn
    widths: tuple[int, ...]
    intrinsic: str
    """Its name, with a vector's `{bits}`, its words as `{lanes}` and its elements as `{parts}`."""


INSTRUCTIONS = (
    DotInstruction("avx512vnni", Fn.DOT_U8, (4, 8, 16), "x86.avx512.vpdpbusd.{bits}"),
    DotInstruction("avxvnni", Fn.DOT_U8, (4, 8), "x86.avx512.vpdpbusd.{bits}"),
    DotInstruction("avx512bf16", Fn.DOT_BF16, (4, 8, 16), "x86.avx512bf16.dpbf16ps.{bits}"),
    DotInstruction("avx512bf16", Fn.TO_BF16, (8, 16), "x86.avx512bf16.cvtneps2bf16.{bits}"),
    DotInstruction("dotprod", Fn.DOT_I8, (2, 4), "aarch64.neon.sdot.v{lanes}i32.v{parts}i8"),
    DotInstruction("i8mm", Fn.DOT_U8, (2, 4), "aarch64.neon.usdot.v{lanes}i32.v{parts}i8"),
    DotInstruction("bf16", Fn.DOT_BF16, (2, 4), "aarch64.neon.bfdot.v{lanes}f32.v{parts}bf16"),
)
_PAIR_PRODUCTS = (
    ("avx512bw", 16, "x86.avx512.pmaddw.d.512"),
    ("avx2", 8, "x86.avx2.pmadd.wd"),
    ("sse3", 4, "x86.sse2.pmadd.wd"),
)
"""Instructions that multiply pairs of i16 into i32. The one for bytes would saturate."""


def dot(writer: Writer, fn: Fn, row: Register, column: Register, total: Register) -> Register:
    row, column, total = writer.unify(row, column, total)
    if instruction := _instruction(writer, fn, total.width):
        part, count = ("bfloat", 2) if fn is Fn.DOT_BF16 else ("i8", 4)
        vector = f"<{count * total.width} x {part}>"
        args = (f"{vector} {writer.pure(f'bitcast {x} to {vector}')}" for x in (row, column))
        name = instruction.intrinsic.format(
            bits=32 * total.width, lanes=total.width, parts=count * total.width
        )
        return Register(writer.intrinsic(total.type, name, total, *args), total.dtype, total.width)
    if fn is Fn.DOT_BF16:
        for a, b in zip(_floats(writer, row), _floats(writer, column), strict=True):
            total = writer.function("fmuladd", a, b, total)
        return total
    for feature, width, name in _PAIR_PRODUCTS:
        if feature in writer.features and width == total.width:
            pairs = _halves(writer, row, fn is Fn.DOT_I8), _halves(writer, column, True)
            for a, b in zip(*pairs, strict=True):
                sums = Register(writer.intrinsic(total.type, name, a, b), I32, width)
                total = writer.binary("add", total, sums)
            return total
    row, column = (Register(x.name, I32, x.width) for x in (row, column))
    for a, b in zip(
        _parts(writer, row, fn is Fn.DOT_I8), _parts(writer, column, True), strict=True
    ):
        total = writer.binary("add", total, writer.binary("mul", a, b))
    return total


def to_bf16(writer: Writer, value: Register) -> Register | None:
    """Converts with the CPU's own instruction, or gives None if it has none."""
    if instruction := _instruction(writer, Fn.TO_BF16, value.width):
        vector, name = f"<{value.width} x bfloat>", instruction.intrinsic
        rounded = writer.intrinsic(vector, name.format(bits=32 * value.width), value)
        bits = writer.pure(f"bitcast {vector} {rounded} to <{value.width} x i16>")
        return Register(bits, bf16(), value.width)
    if not _instruction(writer, Fn.TO_BF16, half := value.width // 2):
        return None
    low, high = (to_bf16(writer, writer.shuffle(value, range(at, at + half))) for at in (0, half))
    return low and high and writer.permute(low, high, range(value.width))


def _instruction(writer: Writer, fn: Fn, width: int) -> DotInstruction | None:
    usable = (x for x in INSTRUCTIONS if x.feature in writer.features)
    return next((x for x in usable if x.fn is fn and width in x.widths), None)


def _floats(writer: Writer, word: Register) -> list[Register]:
    low = writer.binary("shl", word, constant(16, U32))
    high = writer.binary("and", word, constant(0xFFFF0000, U32))
    return [writer.convert("bitcast", x, F32) for x in (low, high)]


def _halves(writer: Writer, word: Register, is_signed: bool) -> list[Register]:
    """The even bytes and the odd ones, as i16."""
    name = writer.pure(f"bitcast {word} to <{2 * word.width} x i16>")
    return _parts(writer, Register(name, _I16, 2 * word.width), is_signed)


def _parts(writer: Writer, x: Register, is_signed: bool) -> list[Register]:
    top = 8 * (x.dtype.itemsize - 1)
    raised = [writer.binary("shl", x, constant(n, x.dtype)) for n in range(top, -1, -8)]
    opcode = "ashr" if is_signed else "lshr"
    return [writer.binary(opcode, y, constant(top, x.dtype)) for y in raised]
