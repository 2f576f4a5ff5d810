"""Elementwise arithmetic, comparison and logic."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable

from lissom.compiler.loop.narrow import finite_range, is_float
from lissom.compiler.loop.scalar import BOOL, Fn
from lissom.frontend.onnx.node import Node
from lissom.frontend.onnx.registry import converts, converts_directly
from lissom.frontend.onnx.widening import rounded
from lissom.frontend.tensors import Tensor, arithmetic, sparse, trigonometry
from lissom.frontend.tensors.creation import full
from lissom.frontend.tensors.shaping import with_common_sizes
from lissom.frontend.tensors.tensor import constant, elementwise

_PRIMITIVES = {
    "Abs": Fn.ABS,
    "Add": Fn.ADD,
    "And": Fn.AND,
    "BitwiseAnd": Fn.AND,
    "BitwiseNot": Fn.NOT,
    "BitwiseOr": Fn.OR,
    "BitwiseXor": Fn.XOR,
    "Ceil": Fn.CEIL,
    "Cos": Fn.COS,
    "Div": Fn.DIV,
    "Equal": Fn.EQUAL,
    "Erf": Fn.ERF,
    "Exp": Fn.EXP,
    "Expm1": Fn.EXPM1,
    "Floor": Fn.FLOOR,
    "Less": Fn.LESS,
    "LessOrEqual": Fn.LESS_EQUAL,
    "Log": Fn.LOG,
    "Log1p": Fn.LOG1P,
    "Neg": Fn.NEG,
    "Not": Fn.NOT,
    "Or": Fn.OR,
    "Round": Fn.ROUND,
    "Sin": Fn.SIN,
    "Sqrt": Fn.SQRT,
    "Sub": Fn.SUB,
    "Where": Fn.SELECT,
    "Xor": Fn.XOR,
}


def _variadic(combine: Callable[[Tensor, Tensor], Tensor]) -> Callable[..., Tensor]:
    return lambda *inputs: functools.reduce(combine, with_common_sizes(inputs))


converts_directly({name: functools.partial(elementwise, fn) for name, fn in _PRIMITIVES.items()})
converts_directly(
    {
        "Greater": operator.gt,
        "GreaterOrEqual": operator.ge,
        "IsNaN": arithmetic.is_nan,
        "Max": _variadic(arithmetic.maximum),
        "Mean": lambda *inputs: _variadic(operator.add)(*inputs) / len(inputs),
        "Min": _variadic(arithmetic.minimum),
        "Mul": sparse.multiply,
        "Pow": arithmetic.power,
        "Reciprocal": lambda x: 1 / x,
        "Sign": arithmetic.sign,
        "Sum": _variadic(operator.add),
    }
)
converts_directly(
    {
        "Acos": trigonometry.acos,
        "Acosh": trigonometry.acosh,
        "Asin": trigonometry.asin,
        "Asinh": trigonometry.asinh,
        "Atan": trigonometry.atan,
        "Atanh": trigonometry.atanh,
        "Cosh": trigonometry.cosh,
        "Sinh": trigonometry.sinh,
        "Tan": trigonometry.tan,
    }
)


@converts("Mod")
def _mod(node: Node) -> Tensor:
    return (arithmetic.fmod if node.flag("fmod") else arithmetic.remainder)(*node.inputs)


@converts("BitShift")
def _bit_shift(node: Node) -> Tensor:
    shifts = {"LEFT": arithmetic.shift_left, "RIGHT": arithmetic.shift_right}
    return node.choice("direction", shifts)(*node.inputs)


@converts("IsInf", narrow=True)
def _is_inf(node: Node) -> Tensor:
    # A model asks this to catch an overflow of its own dtype, so it must see the rounded number.
    x = Tensor(node.tracer, node.input().value).widened()
    positive, negative = node.flag("detect_positive"), node.flag("detect_negative")
    if not positive and not negative:
        return full(x.shape, constant(node.tracer, False, BOOL))
    return arithmetic.equal(abs(x) if positive and negative else x if positive else -x, math.inf)


@converts("Clip", narrow=True)
def _clip(node: Node) -> Tensor:
    x, dtype = node.input().widened(), node.input().dtype
    if node.version < 11:
        return rounded(arithmetic.clip(x, node.number("min"), node.number("max")), dtype)
    limits = zip((1, 2), (arithmetic.maximum, arithmetic.minimum), finite_range(dtype), strict=True)
    for index, limit, default in limits:
        if node.optional(index) is not None:
            x = limit(x, node.scalar(index).widened())
        elif is_float(dtype):
            # The default bounds are finite, so they change infinities, but no unrounded number.
            bounded = limit(x, default)
            x = bounded if dtype == x.dtype else arithmetic.where(abs(x) < math.inf, x, bounded)
    return rounded(x, dtype)
