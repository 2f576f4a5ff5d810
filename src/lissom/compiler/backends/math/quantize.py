"""Quantises to 8 or 16 bits in fewer instructions, with the same result to the bit.

After an integer product with a short reduction, quantising takes longer than the product.
"""

from __future__ import annotations

import numpy as np

from lissom.compiler.loop.narrow import NARROW, finite_range
from lissom.compiler.loop.scalar import (
    F32,
    I32,
    Call,
    Fn,
    Literal,
    Scalar,
    bitcast,
    call,
    cast,
    equal,
    where,
)

_ROUNDER, _ROUNDER_BITS = 1.5 * 2**23, 0x4B400000
"""Adding it rounds a small f32 to even, and leaves the integer in the low bits."""
_FARTHEST_ZERO = 2**16


def fast_quantize(node: Call, has_fma: bool) -> Scalar | None:
    """A cheaper form of a cast that quantises, or that widens a value just quantised."""
    if node.fn is not Fn.CAST:
        return None
    code = _quantized_i32(node.args[0] if node.dtype == I32 else node, has_fma)
    return code and cast(code, node.dtype)


def _quantized_i32(node: Scalar, has_fma: bool) -> Scalar | None:
    """The result as an i32, if `node` is the saturating cast of `round(steps) + zero`."""
    dtype = node.dtype
    if dtype in NARROW or dtype.kind not in "iu" or dtype.itemsize >= I32.itemsize:
        return None
    match node:
        case Call(fn=Fn.CAST, args=[Call(fn=Fn.ROUND, args=[steps])]):
            zero = 0.0
        case Call(
            fn=Fn.CAST,
            args=[Call(fn=Fn.ADD, args=[Call(fn=Fn.ROUND, args=[steps]), Literal(value=zero)])],
        ):
            pass
        case _:
            return None
    if steps.dtype != F32 or not (abs(zero) <= _FARTHEST_ZERO and zero == int(zero)):
        return None
    low, high = finite_range(dtype)
    match steps:
        case Call(fn=Fn.DIV, args=[x, Literal(value=scale)]) if has_fma and 2**-60 < scale < 2**60:
            inside = _quotient(_clamp(x, (low - zero) * scale, (high - zero) * scale), scale)
        case x:
            inside = _clamp(x, low - zero, high - zero)
    code = bitcast(inside + _ROUNDER, I32) - (_ROUNDER_BITS - int(zero))
    # NaN has become the lowest code, and must give 0.
    return where(equal(x, x), code, 0) if low else code


def _clamp(x: Scalar, low: float, high: float) -> Scalar:
    return call(Fn.MIN, call(Fn.MAX_NUMBER, low, x), high)


def _quotient(x: Scalar, divisor: float) -> Scalar:
    """Rounded as a division is, short of overflow and underflow.

    Brisebarre, Muller and Raina prove it in "Accelerating correctly rounded floating-point
    division when the divisor is known in advance" (2004).
    """
    inverse = float(1 / np.float32(divisor))
    guess = x * inverse
    return call(Fn.MULADD, call(Fn.MULADD, guess, -divisor, x), inverse, guess)
