"""Casts from and to the narrow dtypes, as arithmetic on their bits. Each rounds just once."""

from __future__ import annotations

import math

from lissom.compiler.loop.narrow import (
    NARROW_FLOATS,
    NARROW_INTEGERS,
    Specials,
    bf16,
    bit_pattern,
    code_dtype,
    finite_range,
    is_bf16,
    is_e8m0,
    wide_dtype,
)
from lissom.compiler.loop.scalar import (
    F32,
    F64,
    I32,
    I64,
    DType,
    Fn,
    Scalar,
    bitcast,
    call,
    cast,
    equal,
    literal,
    where,
)

_LAYOUTS = {F32: (I32, 23, 127), F64: (I64, 52, 1023)}
"""The integer of the same size, the number of fraction bits, and the exponent's bias."""


def convert(x: Scalar, dtype: DType) -> Scalar:
    """The result may hold casts between a narrow dtype and its wide one, which need this again."""
    if x.dtype in NARROW_FLOATS or x.dtype in NARROW_INTEGERS:
        if dtype != wide_dtype(x.dtype):
            return cast(cast(x, wide_dtype(x.dtype)), dtype)
        code = cast(bitcast(x, code_dtype(x.dtype)), I32)
        return (_decode_float if x.dtype in NARROW_FLOATS else _decode_integer)(code, x.dtype)
    if dtype in NARROW_INTEGERS:
        code = _encode_integer(x, dtype)
    elif x.dtype == F32 and is_bf16(dtype):
        bits = bitcast(x, I32)
        rounded = (bits + 0x7FFF + ((bits >> 16) & 1)) >> 16
        code = where(equal(x, x), rounded, bit_pattern(math.nan, bf16()))
    elif x.dtype not in _LAYOUTS:
        return cast(_as_float(x), dtype)
    else:
        code = _encode_power(x) if is_e8m0(dtype) else _encode_float(x, dtype)
    return bitcast(cast(code, code_dtype(dtype)), dtype)


def _decode_integer(code: Scalar, dtype: DType) -> Scalar:
    low, high = finite_range(dtype)
    return cast(((code - low) & int(high - low)) + low, wide_dtype(dtype))


def _encode_integer(x: Scalar, dtype: DType) -> Scalar:
    low, high = finite_range(dtype)
    if x.dtype.kind == "f":
        x = where((x > low - 1) & (x < high + 1), x, 0)
    return cast(x, I32) & int(high - low)


def _as_float(x: Scalar) -> Scalar:
    """An integer as a float that rounds to any narrow float as the integer itself does."""
    if x.dtype.itemsize < 8:
        return cast(x, F32 if x.dtype.itemsize < 4 else F64)
    # Where 11 bits may not fit, the next one records whether any of them was set.
    lost = x & 0x7FF
    sticky = where(equal(lost, 0), x, (x - lost) | 0x800)
    fits = x < 2**53 if x.dtype.kind == "u" else (x < 2**53) & (x > -(2**53))
    return cast(where(fits, x, sticky), F64)


def _decode_float(code: Scalar, dtype: DType) -> Scalar:
    if is_bf16(dtype):
        return bitcast(code << 16, F32)
    if is_e8m0(dtype):
        power = where(equal(code, 0), 2.0**-127, bitcast(code << 23, F32))
        return where(equal(code, 0xFF), math.nan, power)
    form = NARROW_FLOATS[dtype]
    magnitude, highest = code & (form.sign_bit - 1), _highest_code(dtype)
    normal = bitcast((magnitude << (23 - form.fraction_bits)) + ((127 - form.bias) << 23), F32)
    denormal = cast(magnitude, F32) * 2.0 ** (1 - form.bias - form.fraction_bits)
    value = where(magnitude < (1 << form.fraction_bits), denormal, normal)
    if form.specials is Specials.IEEE:
        value = where(magnitude > highest, bitcast(bitcast(normal, I32) | 0x7F800000, F32), value)
    elif form.specials is Specials.HIGHEST_IS_NAN:
        value = where(magnitude > highest, math.nan, value)
    elif form.specials is Specials.NEGATIVE_ZERO_IS_NAN:
        value = where(equal(code, form.sign_bit), math.nan, value)
    return where(code < form.sign_bit, value, -value)


def _encode_float(x: Scalar, dtype: DType) -> Scalar:
    form, (integer, fraction_bits, bias) = NARROW_FLOATS[dtype], _LAYOUTS[x.dtype]
    magnitude, dropped = call(Fn.ABS, x), fraction_bits - form.fraction_bits
    bits = bitcast(magnitude, integer)
    # Adding just under half a unit, and the last bit that is kept, takes ties to even.
    offset = (1 << (dropped - 1)) - 1 - ((bias - form.bias) << fraction_bits)
    code = (bits + offset + ((bits >> dropped) & 1)) >> dropped
    if form.bias != bias:
        # The last place of this number is the denormals' unit, so the sum does the rounding.
        rounder = literal(2.0 ** (1 - form.bias + dropped), x.dtype)
        denormal = bitcast(magnitude + rounder, integer) - bitcast(rounder, integer)
        code = where(magnitude < 2.0 ** (1 - form.bias), denormal, code)
    overflow = _highest_code(dtype) + (form.specials is not Specials.NONE)
    code = call(Fn.MIN, code, overflow)
    signed = where(bitcast(x, integer) < 0, code | form.sign_bit, code)
    if form.specials is Specials.NEGATIVE_ZERO_IS_NAN:
        signed = where(equal(code, 0), 0, signed)
    nan = 0 if form.specials is Specials.NONE else bit_pattern(math.nan, dtype)
    return where(equal(x, x), signed, nan)


def _encode_power(x: Scalar) -> Scalar:
    wide = cast(x, F64)
    exponent = (bitcast(wide, I64) >> 52) - (1023 - 127)
    return where((wide < 2.0**128) & (exponent > -1), exponent, 0xFF)


def _highest_code(dtype: DType) -> int:
    return bit_pattern(finite_range(dtype)[1], dtype)
