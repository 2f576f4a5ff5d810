"""Python's numbers as a graph computes with them: sizes, their quotients and comparisons."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from lissom.compiler import sym
from lissom.compiler.loop.narrow import is_float
from lissom.compiler.loop.scalar import BOOL, F64, I64, DType, Fn
from lissom.compiler.sym import Dim, Expr
from lissom.errors import CompileError, UnsupportedError
from lissom.frontend.tensors import Tensor, Tracer, arithmetic
from lissom.frontend.tensors.shaping import reshape
from lissom.frontend.tensors.sizes import read_elements, size_scalar
from lissom.frontend.tensors.tensor import constant, elementwise


@dataclass(frozen=True)
class RuntimeBool:
    """A `bool` that is only known at run time."""

    holds: Expr


@dataclass(frozen=True)
class RuntimeFloat:
    """A `float` that is only known at run time."""

    value: Tensor


Scalar: TypeAlias = bool | int | float | Expr | RuntimeBool | RuntimeFloat
"""An `Expr` is an `int` that is only known at run time."""


def truth(condition: Dim) -> bool | RuntimeBool:
    return bool(condition) if isinstance(condition, int) else RuntimeBool(condition)


def python_type(value: Scalar) -> type[float]:
    if isinstance(value, bool | RuntimeBool):
        return bool
    return float if isinstance(value, float | RuntimeFloat) else int


def as_dim(value: Scalar) -> Dim:
    if isinstance(value, float | RuntimeFloat):
        raise CompileError("a float cannot serve as an integer")
    return value.holds if isinstance(value, RuntimeBool) else value + 0


def as_tensor(tracer: Tracer, value: Tensor | Scalar, dtype: DType | None = None) -> Tensor:
    """Without a `dtype`, a number keeps the precision that it has in Python."""
    if isinstance(value, Tensor):
        return value.astype(dtype or value.dtype)
    if not isinstance(value, Scalar):
        raise UnsupportedError("complex numbers are not supported here, so use view_as_real")
    dtype = dtype or {bool: BOOL, int: I64, float: F64}[python_type(value)]
    if isinstance(value, int | float):
        with np.errstate(all="ignore"):
            return constant(tracer, np.array(value).astype(dtype))
    source = value.value if isinstance(value, RuntimeFloat) else size_scalar(tracer, as_dim(value))
    return source.astype(dtype)


def item(x: Tensor) -> Scalar:
    x = reshape(x, ())
    if is_float(x.dtype):
        return RuntimeFloat(x.astype(F64))
    [number] = read_elements(x)
    return truth(number) if x.dtype == BOOL else number


_ScalarFunction: TypeAlias = Callable[..., Scalar]


def _arithmetic(
    of_integers: Callable[..., Dim] | None, of_reals: Callable[..., Tensor]
) -> _ScalarFunction:
    def function(tracer: Tracer, *operands: Scalar) -> Scalar:
        if of_integers is not None and float not in map(python_type, operands):
            return of_integers(*map(as_dim, operands))
        return RuntimeFloat(of_reals(*(as_tensor(tracer, x, F64) for x in operands)))

    return function


def _division(
    of_integers: Callable[..., Dim] | None, of_reals: Callable[..., Tensor]
) -> _ScalarFunction:
    def function(tracer: Tracer, a: Scalar, b: Scalar) -> Scalar:
        if not isinstance(b, int | float) or b == 0:
            tracer.require(1 - as_dim(_equal(tracer, b, 0)), "division by zero")
        return _arithmetic(of_integers, of_reals)(tracer, a, b)

    return function


def _comparison(
    of_integers: Callable[..., Dim], of_reals: Callable[..., Tensor]
) -> _ScalarFunction:
    def function(tracer: Tracer, a: Scalar, b: Scalar) -> Scalar:
        result = _arithmetic(of_integers, of_reals)(tracer, a, b)
        return item(result.value) if isinstance(result, RuntimeFloat) else truth(as_dim(result))

    return function


def _logic(of_truths: Callable[..., Dim], fn: Fn) -> _ScalarFunction:
    def function(tracer: Tracer, a: Scalar, b: Scalar) -> Scalar:
        if python_type(a) is python_type(b) is bool:
            return truth(of_truths(as_dim(a), as_dim(b)))
        return item(elementwise(fn, as_tensor(tracer, a, I64), as_tensor(tracer, b, I64)))

    return function


def _rounding(fn: Fn | None) -> _ScalarFunction:
    def function(tracer: Tracer, value: Scalar, digits: int | None = None) -> Scalar:
        if digits is not None:
            raise UnsupportedError("rounding a number to decimal places is not supported")
        if python_type(value) is not float:
            return as_dim(value)
        x = as_tensor(tracer, value)
        return item((x if fn is None else elementwise(fn, x)).astype(I64))

    return function


def _power(tracer: Tracer, base: Scalar, exponent: Scalar) -> Scalar:
    if python_type(base) is not float and python_type(exponent) is not float:
        if isinstance(exponent, int) and 0 <= exponent < 64:
            return sym.product([as_dim(base)] * exponent)
        if not isinstance(exponent, int):
            return item(arithmetic.power(*(as_tensor(tracer, x, I64) for x in (base, exponent))))
    return RuntimeFloat(arithmetic.power(*(as_tensor(tracer, x, F64) for x in (base, exponent))))


def _choose(tracer: Tracer, condition: Scalar, then: Scalar, otherwise: Scalar) -> Scalar:
    chosen = _arithmetic(
        functools.partial(sym.select, as_dim(condition)),
        lambda a, b: arithmetic.where(as_tensor(tracer, condition, BOOL), a, b),
    )(tracer, then, otherwise)
    return truth(as_dim(chosen)) if python_type(then) is bool else chosen


def _sum(tracer: Tracer, *terms: Any) -> Scalar:
    listed = terms[0] if isinstance(terms[0], list | tuple) else terms
    return sym.total(map(as_dim, listed))


_equal = _comparison(sym.equal, arithmetic.equal)

_FUNCTIONS: dict[str, _ScalarFunction] = {
    "abs": _arithmetic(lambda a: sym.maximum(a, -a), abs),
    "add": _arithmetic(operator.add, operator.add),
    "and_": _logic(operator.mul, Fn.AND),
    "ceil": _rounding(Fn.CEIL),
    "eq": _equal,
    "float": _arithmetic(None, lambda x: x),
    "floor": _rounding(Fn.FLOOR),
    "floordiv": _division(sym.floordiv, arithmetic.floor_divide),
    "ge": _comparison(sym.at_least, operator.ge),
    "gt": _comparison(lambda a, b: sym.at_least(a, b + 1), operator.gt),
    "int": _rounding(None),
    "ite": _choose,
    "le": _comparison(lambda a, b: sym.at_least(b, a), operator.le),
    "lt": _comparison(lambda a, b: sym.at_least(b, a + 1), operator.lt),
    "max": _arithmetic(sym.maximum, lambda *xs: functools.reduce(arithmetic.maximum, xs)),
    "min": _arithmetic(sym.minimum, lambda *xs: functools.reduce(arithmetic.minimum, xs)),
    "mod": _division(sym.mod, arithmetic.remainder),
    "mul": _arithmetic(operator.mul, operator.mul),
    "ne": _comparison(lambda a, b: 1 - sym.equal(a, b), lambda a, b: ~arithmetic.equal(a, b)),
    "neg": _arithmetic(operator.neg, operator.neg),
    "not": lambda tracer, value: _equal(tracer, value, 0),
    "or_": _logic(sym.either, Fn.OR),
    "pos": lambda tracer, value: value,
    "pow": _power,
    "round": _rounding(Fn.ROUND),
    "sqrt": _arithmetic(None, arithmetic.sqrt),
    "sub": _arithmetic(operator.sub, operator.sub),
    "sum": _sum,
    "truediv": _division(None, operator.truediv),
    "trunc": _rounding(None),
    "xor": _logic(lambda a, b: 1 - sym.equal(a, b), Fn.XOR),
}
"""Each takes the tracer first. See `function_named`."""


def function_named(name: str) -> _ScalarFunction | None:
    """By its name in `operator`, `math` or the builtins, or by that of PyTorch's `sym_` twin."""
    return _FUNCTIONS.get(name.removeprefix("_").removeprefix("sym_"))
