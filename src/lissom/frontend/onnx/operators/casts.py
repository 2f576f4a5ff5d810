"""Cast, CastLike and BitCast."""

from __future__ import annotations

import math

from lissom.compiler.loop.narrow import (
    NARROW_FLOATS,
    Specials,
    bit_width,
    is_e8m0,
    is_float,
)
from lissom.compiler.loop.scalar import STRING, DType
from lissom.errors import CompileError
from lissom.frontend.onnx.node import Node
from lissom.frontend.onnx.registry import converts
from lissom.frontend.tensors import Tensor
from lissom.frontend.tensors.arithmetic import equal, where
from lissom.frontend.tensors.casts import Rounding, power_of_two, reinterpret, saturated
from lissom.frontend.tensors.strings import formatted, parsed

_ROUNDINGS = {rounding.name.lower(): rounding for rounding in Rounding}


@converts("Cast", narrow=True)
def _cast(node: Node) -> Tensor:
    return _converted(node, node.dtype("to"))


@converts("CastLike", narrow=True)
def _cast_like(node: Node) -> Tensor:
    return _converted(node, node.input(1).dtype)


def _converted(node: Node, dtype: DType) -> Tensor:
    x = node.input()
    if x.dtype != dtype == STRING:
        return formatted(x)
    if x.dtype == STRING != dtype:
        x = parsed(x, dtype)
    if x.dtype == dtype or dtype not in NARROW_FLOATS or bit_width(dtype) != 8:
        return x.astype(dtype)
    saturate = node.flag("saturate")
    if is_e8m0(dtype):
        return power_of_two(x, node.choice("round_mode", _ROUNDINGS), saturate=saturate)
    if not saturate:
        return x.astype(dtype)
    loses_infinity = NARROW_FLOATS[dtype].specials is Specials.NEGATIVE_ZERO_IS_NAN
    if node.version < 24 and loses_infinity and is_float(x.dtype):
        x = x.widened()
        x = where(equal(abs(x), math.inf), math.nan, x)
    return saturated(x, dtype)


@converts("BitCast", narrow=True)
def _bit_cast(node: Node) -> Tensor:
    x, dtype = node.input(), node.dtype("to")
    if bit_width(x.dtype) != bit_width(dtype):
        raise CompileError(f"{x.dtype} and {dtype} do not have the same number of bits")
    return reinterpret(x, dtype)
