"""The LLVM instructions for each scalar function that is not in `math`."""

from __future__ import annotations

import math

from lissom.compiler.backends.llvm import dots
from lissom.compiler.backends.llvm.writer import Register, Writer, constant, type_text
from lissom.compiler.backends.math import narrow_casts
from lissom.compiler.loop import scalar
from lissom.compiler.loop.narrow import F16, NARROW, finite_range
from lissom.compiler.loop.scalar import BOOL, F32, I32, DType, Fn
from lissom.errors import UnsupportedError

# For floats, signed integers and unsigned integers.
_OPCODES = {
    Fn.ADD: ("fadd", "add", "add"),
    Fn.SUB: ("fsub", "sub", "sub"),
    Fn.MUL: ("fmul", "mul", "mul"),
    Fn.EQUAL: ("fcmp oeq", "icmp eq", "icmp eq"),
    Fn.LESS: ("fcmp olt", "icmp slt", "icmp ult"),
    Fn.LESS_EQUAL: ("fcmp ole", "icmp sle", "icmp ule"),
    Fn.AND: ("", "and", "and"),
    Fn.OR: ("", "or", "or"),
    Fn.XOR: ("", "xor", "xor"),
    Fn.SHIFT_LEFT: ("", "shl", "shl"),
    Fn.SHIFT_RIGHT: ("", "ashr", "lshr"),
}
_FLOAT_INTRINSICS = {
    Fn.MULADD: "fmuladd",
    Fn.ABS: "fabs",
    Fn.SQRT: "sqrt",
    Fn.FLOOR: "floor",
    Fn.CEIL: "ceil",
    Fn.ROUND: "roundeven",
}


def apply(writer: Writer, fn: Fn, dtype: DType, *args: Register) -> Register:
    """`fn` of `args`, giving a `dtype`."""
    a, kind = args[0], args[-1].dtype.kind
    if args[-1].dtype in NARROW and fn not in (Fn.SELECT, Fn.CAST, Fn.BITCAST):
        raise UnsupportedError(f"arithmetic in {args[-1].dtype} is not supported: cast it first")
    if fn in _OPCODES:
        return writer.binary(_OPCODES[fn]["fi".index(kind) if kind in "fi" else 2], *args)
    if fn in _FLOAT_INTRINSICS and kind == "f":
        return writer.function(_FLOAT_INTRINSICS[fn], *args)
    match fn:
        case Fn.SELECT:
            return writer.select(*args)
        case Fn.CAST if a.dtype in NARROW or dtype in NARROW:
            return _narrow_cast(writer, a, dtype)
        case Fn.CAST:
            return _cast(writer, a, dtype)
        case Fn.BITCAST:
            return writer.convert("bitcast", a, dtype)
        case Fn.TO_BF16:
            return dots.to_bf16(writer, a) or _narrow_cast(writer, a, dtype)
        case Fn.DOT_BF16 | Fn.DOT_U8 | Fn.DOT_I8:
            return dots.dot(writer, fn, *args)
        case Fn.NOT:
            return writer.binary("xor", a, constant(-1, dtype))
        case Fn.NEG if kind == "f":
            return Register(writer.pure(f"fneg {a}"), dtype, a.width)
        case Fn.NEG:
            return writer.binary("sub", constant(0, dtype), a)
        case Fn.ABS:
            return a if kind == "u" else writer.function("smax", a, apply(writer, Fn.NEG, dtype, a))
        case Fn.MULADD:
            return writer.binary("add", writer.binary("mul", a, args[1]), args[2])
        case Fn.DIV | Fn.REM:
            return writer.binary("fdiv", *args) if kind == "f" else _divide(writer, fn, *args)
        case Fn.MIN | Fn.MAX | Fn.MAX_NUMBER:
            return _extreme(writer, fn, *args)
    raise AssertionError(fn)


def _divide(writer: Writer, fn: Fn, a: Register, b: Register) -> Register:
    """Never traps: not in a lane that is masked off, nor for the least integer over -1."""
    dtype, operation = a.dtype, "div" if fn is Fn.DIV else "rem"
    b = writer.select(writer.binary("icmp eq", b, constant(0, dtype)), constant(1, dtype), b)
    if dtype.kind == "u":
        return writer.binary(f"u{operation}", a, b)
    negates = writer.binary("icmp eq", b, constant(-1, dtype))
    a = writer.select(negates, apply(writer, Fn.NEG, dtype, a), a)
    return writer.binary(f"s{operation}", a, writer.select(negates, constant(1, dtype), b))


def _extreme(writer: Writer, fn: Fn, a: Register, b: Register) -> Register:
    if a.dtype.kind != "f":
        sign = "s" if a.dtype.kind == "i" else "u"
        return writer.function(sign + ("min" if fn is Fn.MIN else "max"), a, b)
    if fn is not Fn.MAX_NUMBER and _is_number(a):
        a, b = b, a
    # Alone, this comparison and choice are one instruction, which gives `a` if either is NaN.
    wins = writer.binary("fcmp olt" if fn is Fn.MIN else "fcmp ogt", b, a)
    result = writer.select(wins, b, a)
    if fn is Fn.MAX_NUMBER or _is_number(b):
        return result
    # LLVM would merge the two choices, and then no longer find that instruction.
    result = writer.function("arithmetic.fence", result)
    return writer.select(writer.binary("fcmp uno", b, b), b, result)


def _is_number(value: Register) -> bool:
    return value.literal is not None and not math.isnan(value.literal)


def _narrow_cast(writer: Writer, value: Register, dtype: DType) -> Register:
    if {value.dtype, dtype} == {F16, F32} and "f16c" in writer.features:
        half = "half" if value.width == 1 else f"<{value.width} x half>"
        first, second = ("fptrunc", "bitcast") if dtype == F16 else ("bitcast", "fpext")
        middle = writer.pure(f"{first} {value} to {half}")
        name = writer.pure(f"{second} {half} {middle} to {type_text(dtype, value.width)}")
        return Register(name, dtype, value.width)
    source = scalar.Scalar(value.dtype)
    result, registers = narrow_casts.convert(source, dtype), {source: value}
    for node in scalar.walk(result):
        if isinstance(node, scalar.Literal):
            registers[node] = constant(node.value, node.dtype)
        elif isinstance(node, scalar.Call):
            registers[node] = apply(writer, node.fn, node.dtype, *(registers[x] for x in node.args))
    return registers[result]


def _cast(writer: Writer, value: Register, dtype: DType) -> Register:
    source, zero = value.dtype, constant(0, value.dtype)
    if dtype == BOOL:
        return writer.binary("fcmp une" if source.kind == "f" else "icmp ne", value, zero)
    wider = source == BOOL or dtype.itemsize > source.itemsize
    if source.kind == "f" and dtype.kind == "f":
        return writer.convert("fpext" if wider else "fptrunc", value, dtype)
    if dtype.kind == "f":
        return writer.convert("sitofp" if source.kind == "i" else "uitofp", value, dtype)
    if source.kind == "f":
        return _truncate(writer, value, dtype)
    if wider:
        return writer.convert("sext" if source.kind == "i" else "zext", value, dtype)
    return writer.convert("trunc" if dtype.itemsize < source.itemsize else "bitcast", value, dtype)


def _truncate(writer: Writer, value: Register, dtype: DType) -> Register:
    """Saturates, and NaN gives 0. LLVM's own instruction for that goes lane by lane."""
    source, (low, high) = value.dtype, finite_range(dtype)
    if dtype.itemsize < I32.itemsize:
        if low:
            value = writer.select(
                writer.binary("fcmp ord", value, value), value, constant(0, source)
            )
        value = _extreme(writer, Fn.MAX_NUMBER, constant(float(low), source), value)
        value = _extreme(writer, Fn.MIN, value, constant(float(high), source))
        return writer.convert("trunc", writer.convert("fptosi", value, I32), dtype)
    fits = writer.binary("fcmp olt", value, constant(float(high + 1), source))
    number = writer.select(fits, value, constant(0, source))
    number = _extreme(writer, Fn.MAX_NUMBER, number, constant(float(low), source))
    result = writer.convert("fptosi" if dtype.kind == "i" else "fptoui", number, dtype)
    overflows = writer.binary("fcmp oge", value, constant(float(high + 1), source))
    return writer.select(overflows, constant(high, dtype), result)
