"""Elementwise arithmetic, comparison, logic and casts."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable

from lissom.compiler.graph.builder import scalar_of
from lissom.compiler.loop.scalar import BOOL, F64, Fn
from lissom.frontend.tensors import Tensor, arithmetic, trigonometry
from lissom.frontend.tensors.arithmetic import equal, has_sign_bit, is_nan, maximum, minimum, where
from lissom.frontend.tensors.tensor import elementwise
from lissom.frontend.torch.call import Call, Operand, common_type
from lissom.frontend.torch.registry import converts, converts_directly, converts_promoted

_FRACTION_TERMS = 24


def scaled(x: Tensor, factor: Tensor) -> Tensor:
    return x if scalar_of(factor.value) == 1 else x * factor


def _primitive(fn: Fn) -> Callable[..., Tensor]:
    return functools.partial(elementwise, fn)


def _rounded(fn: Fn, x: Tensor) -> Tensor:
    return elementwise(fn, x) if x.dtype.kind == "f" else x


def _truncated(x: Tensor) -> Tensor:
    return where(x < 0, _rounded(Fn.CEIL, x), _rounded(Fn.FLOOR, x))


def _clamp(x: Tensor, low: Tensor | None, high: Tensor | None) -> Tensor:
    x = x if low is None else maximum(x, low)
    return x if high is None else minimum(x, high)


def _power(base: Tensor, exponent: Tensor) -> Tensor:
    # PyTorch takes roots for these, which differ from powers at -0 and -inf.
    number = scalar_of(exponent.value)
    if number in (0.5, -0.5):
        return arithmetic.sqrt(base) if number == 0.5 else 1 / arithmetic.sqrt(base)
    return arithmetic.power(base, exponent)


def _complementary_erf(x: Tensor) -> Tensor:
    """Where `1 - erf(x)` would lose its digits, Laplace's continued fraction takes over."""
    x = fraction = x.astype(F64)
    for term in range(_FRACTION_TERMS, 0, -1):
        fraction = x + term / 2 / fraction
    tail = arithmetic.exp(-x * x) / (fraction * math.sqrt(math.pi))
    return where(x > 3, tail, 1 - elementwise(Fn.ERF, x))


def _ignoring_nan(extreme: Callable[..., Tensor], a: Tensor, b: Tensor) -> Tensor:
    return where(is_nan(a), b, where(is_nan(b), a, extreme(a, b)))


converts_promoted(
    {
        "abs": abs,
        "acos": trigonometry.acos,
        "acosh": trigonometry.acosh,
        "angle": lambda x: where(x < 0, math.pi, where(is_nan(x), x, 0)),
        "asin": trigonometry.asin,
        "asinh": trigonometry.asinh,
        "atan": trigonometry.atan,
        "atan2": trigonometry.atan2,
        "atanh": trigonometry.atanh,
        "bitwise_left_shift.Tensor bitwise_left_shift.Tensor_Scalar": arithmetic.shift_left,
        "bitwise_right_shift.Tensor bitwise_right_shift.Tensor_Scalar": arithmetic.shift_right,
        "__lshift__.Tensor __lshift__.Scalar": arithmetic.shift_left,
        "__rshift__.Tensor __rshift__.Scalar": arithmetic.shift_right,
        "copysign.Tensor copysign.Scalar": lambda x, y: where(has_sign_bit(y), -abs(x), abs(x)),
        "ceil": functools.partial(_rounded, Fn.CEIL),
        "clamp clamp.Tensor hardtanh": _clamp,
        "clamp_max clamp_max.Tensor minimum min.other": minimum,
        "clamp_min clamp_min.Tensor maximum max.other": maximum,
        "cos": _primitive(Fn.COS),
        "cosh": trigonometry.cosh,
        "erf": _primitive(Fn.ERF),
        "erfc": _complementary_erf,
        "exp": arithmetic.exp,
        "exp2": lambda x: arithmetic.power(x.scalar(2), x),
        "expm1": arithmetic.expm1,
        "floor": functools.partial(_rounded, Fn.FLOOR),
        "fmax": functools.partial(_ignoring_nan, maximum),
        "fmin": functools.partial(_ignoring_nan, minimum),
        "hypot": arithmetic.hypot,
        "log": arithmetic.log,
        "log10": lambda x: arithmetic.logarithm(x, 10),
        "log1p": arithmetic.log1p,
        "log2": lambda x: arithmetic.logarithm(x, 2),
        "neg": operator.neg,
        "reciprocal": lambda x: 1 / x,
        "round": functools.partial(_rounded, Fn.ROUND),
        "rsqrt": lambda x: 1 / arithmetic.sqrt(x),
        "sign": lambda x: where(x > 0, x.scalar(1), 0) - where(x < 0, x.scalar(1), 0),
        "sin": _primitive(Fn.SIN),
        "sinh": trigonometry.sinh,
        "sqrt": arithmetic.sqrt,
        "square": lambda x: x * x,
        "tan": trigonometry.tan,
        "trunc": _truncated,
    }
)
converts_promoted(
    {
        "add.Tensor add.Scalar": lambda a, b, alpha: a + scaled(b, alpha),
        "fmod.Tensor fmod.Scalar": arithmetic.fmod,
        "pow.Tensor_Scalar": _power,
        "pow.Tensor_Tensor pow.Scalar": arithmetic.power,
        "remainder.Tensor remainder.Scalar remainder.Scalar_Tensor": arithmetic.remainder,
        "rsub.Tensor rsub.Scalar": lambda a, b, alpha: b - scaled(a, alpha),
        "sub.Tensor sub.Scalar": lambda a, b, alpha: a - scaled(b, alpha),
    },
    Call.rounded,
)
converts_directly(
    {
        # The cast to the result's dtype is all that is left to do.
        "_to_copy to.dtype to.device to.dtype_layout prims::convert_element_type": lambda x: x,
        "to.other type_as": lambda x, other: x,
        "bitwise_not": operator.invert,
        "logical_and": lambda a, b: a.astype(BOOL) & b.astype(BOOL),
        "logical_not": lambda x: ~x.astype(BOOL),
        "logical_or": lambda a, b: a.astype(BOOL) | b.astype(BOOL),
        "logical_xor": lambda a, b: a.astype(BOOL) ^ b.astype(BOOL),
        "isnan": is_nan,
        "signbit": lambda x: has_sign_bit(x.astype(F64)),
    }
)


@converts("mul.Tensor mul.Scalar")
def _multiply(call: Call, a: Operand, b: Operand) -> Tensor:
    return call.rounded(a) * call.factor(b)


@converts("div.Tensor div.Scalar div.Tensor_mode div.Scalar_mode true_divide.Tensor")
def _divide(call: Call, a: Operand, b: Operand, mode: str | None = None) -> Tensor:
    a, b = call.rounded(a), call.factor(b)
    if mode == "floor":
        return arithmetic.floor_divide(a, b)
    return a / b if mode is None else _truncated(a / b if b.type.size == 1 else call.rounded(a / b))


converts("floor_divide floor_divide.Scalar")(functools.partial(_divide, mode="floor"))


@converts("round.decimals")
def _round_to_decimals(call: Call, x: Tensor, decimals: int) -> Tensor:
    x, unit = call.operand(x), 10.0 ** abs(decimals)
    if decimals < 0:
        return _rounded(Fn.ROUND, x / unit) * unit
    return _rounded(Fn.ROUND, x * unit) / unit


@converts("isinf")
def _is_inf(call: Call, x: Tensor) -> Tensor:
    x = call.operand(x, x.dtype)
    return equal(abs(x), math.inf) if x.dtype.kind == "f" else call.full(x.shape, False)


@converts("where.self where.ScalarSelf where.ScalarOther where.Scalar")
def _where(call: Call, condition: Tensor, then: Operand, otherwise: Operand) -> Tensor:
    return where(condition.astype(BOOL), call.tensor(then), call.tensor(otherwise))


@converts("masked_fill.Scalar masked_fill.Tensor")
def _masked_fill(call: Call, x: Tensor, mask: Tensor, value: Operand) -> Tensor:
    return _where(call, mask, value, x)


def _bitwise(fn: Fn, call: Call, a: Operand, b: Operand) -> Tensor:
    return elementwise(fn, call.tensor(a), call.tensor(b))


def _compare(test: Callable[..., Tensor], call: Call, a: Operand, b: Operand) -> Tensor:
    dtype = common_type(a, b)
    return test(*(call.operand(call.tensor(x, dtype), dtype) for x in (a, b)))


for _name, _fn in (("and", Fn.AND), ("or", Fn.OR), ("xor", Fn.XOR)):
    converts(
        f"bitwise_{_name}.Tensor bitwise_{_name}.Scalar bitwise_{_name}.Scalar_Tensor "
        f"__{_name}__.Tensor __{_name}__.Scalar"
    )(functools.partial(_bitwise, _fn))

_TESTS: dict[str, Callable[..., Tensor]] = {
    "eq": equal,
    "ge": operator.ge,
    "gt": operator.gt,
    "le": operator.le,
    "lt": operator.lt,
    "ne": lambda a, b: ~equal(a, b),
}
for _name, _test in _TESTS.items():
    converts(f"{_name}.Tensor {_name}.Scalar")(functools.partial(_compare, _test))
