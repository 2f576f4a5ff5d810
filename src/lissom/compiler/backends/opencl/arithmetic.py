"""Types, literals and scalar functions in OpenCL C."""

from __future__ import annotations

import math

from lissom.compiler.loop.narrow import NARROW, bit_pattern, code_dtype, finite_range
from lissom.compiler.loop.scalar import BOOL, F32, DType, Fn
from lissom.errors import UnsupportedError

_INTEGERS = {1: "char", 2: "short", 4: "int", 8: "long"}
_COMPARISONS = {Fn.EQUAL: "==", Fn.LESS: "<", Fn.LESS_EQUAL: "<="}
_WRAPPING = {
    Fn.ADD: "{0} + {1}",
    Fn.SUB: "{0} - {1}",
    Fn.MUL: "{0} * {1}",
    Fn.MULADD: "{0} * {1} + {2}",
    Fn.NEG: "-{0}",
    Fn.AND: "{0} & {1}",
    Fn.OR: "{0} | {1}",
    Fn.XOR: "{0} ^ {1}",
    Fn.NOT: "~{0}",
    Fn.SHIFT_LEFT: "{0} << {1}",
}
_OF_FLOATS = {
    Fn.DIV: "{0} / {1}",
    Fn.ABS: "fabs({0})",
    Fn.ROUND: "rint({0})",
    Fn.MIN: "(({1} < {0}) | ({1} != {1})) ? {1} : {0}",
    Fn.MAX: "(({1} > {0}) | ({1} != {1})) ? {1} : {0}",
    Fn.MAX_NUMBER: "{1} > {0} ? {1} : {0}",
}
"""Other functions are written as for integers, or are built in under their own names."""
_ROUNDED_EXACTLY = {Fn.DIV: "exact_divide", Fn.SQRT: "exact_sqrt"}

EXACT_ROUNDING = """\
#ifdef DIVIDES_EXACTLY
static inline float exact_divide(float a, float b) { return a / b; }
static inline float exact_sqrt(float x) { return sqrt(x); }
#else
static inline float exact_divide(float a, float b) {
  float guess = a / b;
  int top, bottom;
  float x = frexp(fabs(a), &top), y = frexp(fabs(b), &bottom);
  float q = x / y;
  q += fma(-q, y, x) / y;
  float rest = fma(-q, y, x), other = as_float(as_int(q) + (rest < 0 ? -1 : 1));
  q = fabs(fma(-other, y, x)) < fabs(rest) ? other : q;
  bool is_ordinary = isfinite(a) && isfinite(b) && a != 0 && b != 0;
  return is_ordinary ? copysign(ldexp(q, top - bottom), a * b) : guess;
}
static inline float exact_sqrt(float x) {
  float scale = x < 0x1p-60f ? 0x1p-48f : 1.0f;
  float y = x < 0x1p-60f ? x * 0x1p96f : x, root = sqrt(y);
  if (!(isfinite(root) && root > 0)) return root;
  root += fma(-root, root, y) / (2 * root);
  float below = as_float(as_int(root) - 1), above = as_float(as_int(root) + 1);
  return scale * (fma(-below, root, y) <= 0 ? below : fma(-above, root, y) > 0 ? above : root);
}
#endif
"""
"""OpenCL lets an f32 quotient or root be 3 units off, which a floor or a cast can turn into 1.

The runtime defines `DIVIDES_EXACTLY` where it has asked the driver for exact rounding. Elsewhere a
Newton step comes within one unit, and exact remainders then choose between two neighbours.
"""


def type_name(dtype: DType) -> str:
    """A narrow number is held as its bits, and a bool as 0 or 1."""
    if dtype in NARROW or dtype.kind in "bu":
        return f"u{_INTEGERS[dtype.itemsize]}"
    if dtype.kind == "i":
        return _INTEGERS[dtype.itemsize]
    return "float" if dtype == F32 else "double"


def literal_text(value: float, dtype: DType) -> str:
    if dtype in NARROW:
        value, dtype = bit_pattern(value, dtype), code_dtype(dtype)
    if dtype.kind != "f":
        if 0 <= value < 2**31:
            return f"({type_name(dtype)}){int(value)}"
        return f"({type_name(dtype)}){int(value) % 2**64:#x}UL"
    sign = "-" * (math.copysign(1, value) < 0)
    if not math.isfinite(value):
        return f"({type_name(dtype)})({sign}{'NAN' if math.isnan(value) else 'INFINITY'})"
    digits = f"{abs(float(value))!r}" + "f" * (dtype == F32)
    return f"({sign}{digits})" if sign else digits


def call_text(fn: Fn, result: DType, dtype: DType, *args: str) -> str:
    """`dtype` is that of the last argument. The text is to be assigned to a `result`."""
    if fn is Fn.SELECT:
        return "{} ? {} : {}".format(*args)
    if fn is Fn.BITCAST:
        return f"as_{type_name(result)}({args[0]})"
    if fn is Fn.CAST:
        return _cast(args[0], dtype, result)
    if dtype in NARROW:
        raise UnsupportedError(f"arithmetic in {dtype} is not supported: cast it first")
    if fn in _COMPARISONS:
        return f"{args[0]} {_COMPARISONS[fn]} {args[1]}"
    if dtype == F32 and fn in _ROUNDED_EXACTLY:
        return f"{_ROUNDED_EXACTLY[fn]}({', '.join(args)})"
    if dtype.kind == "f":
        built_in = f"{fn.name.lower()}({', '.join(args)})"
        return (_OF_FLOATS.get(fn) or _WRAPPING.get(fn) or built_in).format(*args)
    return _of_integers(fn, dtype, *args)


def _of_integers(fn: Fn, dtype: DType, *args: str) -> str:
    a, b = args[0], args[-1]
    if fn in _WRAPPING:
        # Signed overflow is undefined, and C makes signed integers of short unsigned ones.
        unsigned = "ulong" if dtype.itemsize == 8 else "uint"
        text = _WRAPPING[fn].format(*(f"({unsigned}){arg}" for arg in args))
        return f"({text}) & 1" if dtype == BOOL else text
    negated = f"({type_name(dtype)})({_of_integers(Fn.NEG, dtype, a)})"
    match fn:
        case Fn.SHIFT_RIGHT:
            return f"{a} >> {b}"
        case Fn.ABS:
            return f"{a} < 0 ? {negated} : {a}" if dtype.kind == "i" else a
        case Fn.MIN | Fn.MAX | Fn.MAX_NUMBER:
            return f"{'min' if fn is Fn.MIN else 'max'}({a}, {b})"
        case Fn.DIV | Fn.REM:
            # Never traps: not after a failed check, nor for the least integer over -1.
            operator, by_minus_one = ("/", negated) if fn is Fn.DIV else ("%", "0")
            text = f"{a} {operator} ({b} == 0 ? 1 : {b})"
            return f"{b} == -1 ? {by_minus_one} : {text}" if dtype.kind == "i" else text
    raise AssertionError(fn)


def _cast(x: str, source: DType, dtype: DType) -> str:
    if dtype == BOOL:
        return f"{x} != 0"
    plain = f"({type_name(dtype)}){x}"
    if source.kind != "f" or dtype.kind == "f":
        return plain
    # Saturates, and NaN gives 0. Not every driver's convert_sat does.
    low, high = finite_range(dtype)
    return (
        f"{x} >= {literal_text(high + 1, source)} ? {literal_text(high, dtype)} : "
        f"{x} <= {literal_text(low, source)} ? {literal_text(low, dtype)} : "
        f"{x} == {x} ? {plain} : 0"
    )
