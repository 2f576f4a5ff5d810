"""Python's own functions of numbers: `int`, `abs`, `max`, `math.sqrt`..."""

from __future__ import annotations

import ast
import functools
import math
from collections.abc import Callable

import numpy as np

from lissom import ops
from lissom.compiler import sym
from lissom.compiler.loop.scalar import BOOL, F64, I64
from lissom.compiler.sym import Dim
from lissom.errors import CompileError
from lissom.frontend.script.arrays import elementwise, floats, integers
from lissom.frontend.script.arrays.arguments import (
    common_dtype,
    dim_of,
    is_weak,
    promoted,
    tensor,
)
from lissom.frontend.script.arrays.operators import binary, on_tensors
from lissom.frontend.script.arrays.tables import Implementation, implements
from lissom.frontend.script.values import (
    Float,
    Int,
    Value,
    as_int,
    boolean,
    describe,
    integer,
    is_scalar,
    truth,
)
from lissom.frontend.tensors import ShapeError, Tensor, Tracer
from lissom.frontend.tensors.arithmetic import where
from lissom.frontend.tensors.shaping import view


def _number(value: Value, name: str) -> Value:
    if not is_scalar(value):
        raise CompileError(f"{name}() takes a number or a tensor of rank 0, not {describe(value)}")
    return value


def _unrounded_tensor(tracer: Tracer, value: Value) -> Tensor:
    return tensor(tracer, value, F64 if isinstance(value, float | Float) else None)


def _fold(function: Callable[..., Value], *arguments: Value) -> Value:
    try:
        return function(*arguments)
    except (ValueError, OverflowError) as error:
        raise ShapeError(f"{function.__name__}(): {error}") from None


@implements(bool)
def _bool(tracer: Tracer, x: Value = False, /) -> Value:
    return boolean(truth(tracer, x))


@implements(int)
def _int(tracer: Tracer, x: Value = 0, /) -> Value:
    if isinstance(x, int | float | str):
        return _fold(int, x)
    if isinstance(x, Int):
        return Int(x.dim) if x.is_bool else x
    scalar = _unrounded_tensor(tracer, _number(x, "int"))
    if scalar.dtype.kind == "f":
        fits = (scalar >= -(2.0**63)) & (scalar < 2.0**63)
        tracer.require(truth(tracer, fits), "a float is NaN, or too large for an int")
        scalar = scalar.astype(I64)
    elif not np.can_cast(scalar.dtype, I64):
        tracer.require(truth(tracer, scalar <= integers.MAX), "a u64 is too large for an int")
    return integer(as_int(tracer, scalar))


@implements(float)
def _float(tracer: Tracer, x: Value = 0.0, /) -> Value:
    if isinstance(x, int | float | str):
        return _fold(float, x)
    return x if isinstance(x, Float) else Float(tensor(tracer, _number(x, "float"), F64))


@implements(method="item")
def _item(tracer: Tracer, a: Value, /) -> Value:
    x = _unrounded_tensor(tracer, a)
    tracer.require_equal(x.type.size, 1, "item() needs a tensor of one element, not of {0}")
    scalar = view(x, ())
    if x.dtype.kind == "f":
        return _float(tracer, scalar)
    return _bool(tracer, scalar) if x.dtype == BOOL else _int(tracer, scalar)


@implements(abs)
def _abs(tracer: Tracer, x: Value, /) -> Value:
    if isinstance(x, int | float):
        return abs(x)
    if isinstance(x, Int):
        return integer(sym.maximum(x.dim, -x.dim))
    if isinstance(x, Float):
        return floats.apply(tracer, abs, x)
    return elementwise.TABLE[ops.abs](tracer, x)


@implements(divmod)
def _divmod(tracer: Tracer, x: Value, y: Value, /) -> Value:
    return binary(tracer, ast.FloorDiv(), x, y), binary(tracer, ast.Mod(), x, y)


@implements(pow)
def _pow(tracer: Tracer, base: Value, exp: Value) -> Value:
    return binary(tracer, ast.Pow(), base, exp)


def _extreme(
    function: Callable[..., Value], on_ints: Callable[..., Dim], beats: ast.cmpop
) -> Implementation:
    name = function.__name__

    def choose(tracer: Tracer, first: Value, /, *others: Value) -> Value:
        if not others and not (isinstance(first, tuple) and first):
            raise CompileError(
                f"{name}() takes numbers, not {describe(first)}: for a tensor, use .{name}()"
            )
        values = [_number(value, name) for value in ((first, *others) if others else first)]
        if all(isinstance(value, int | float) for value in values):
            return function(values)
        if all(isinstance(value, int | Int) for value in values):
            result = on_ints(*(dim_of(tracer, value) for value in values))
            return boolean(result) if common_dtype(*values) == BOOL else integer(result)

        # Unlike NumPy, Python keeps the earlier one where either is NaN.
        def better(best: Tensor, other: Tensor) -> Tensor:
            return where(on_tensors(tracer, beats, other, best), other, best)

        def best_of(*scalars: Tensor) -> Tensor:
            return functools.reduce(better, scalars)

        if all(map(is_weak, values)):
            return floats.apply(tracer, best_of, *values)
        return best_of(*promoted(tracer, *values))

    return choose


implements(min)(_extreme(min, sym.minimum, ast.Lt()))
implements(max)(_extreme(max, sym.maximum, ast.Gt()))


def _scalar_function(
    function: Callable[..., Value], equivalent: object, convert: Implementation
) -> Implementation:
    def call(tracer: Tracer, x: Value, /) -> Value:
        if isinstance(x, int | float):
            return _fold(function, x)
        number = _number(x, function.__name__)
        if convert is _int and common_dtype(number).kind != "f":
            return _int(tracer, number)
        scalar = tensor(tracer, number, F64 if convert is _float or is_weak(number) else None)
        result = convert(tracer, elementwise.TABLE[equivalent](tracer, scalar))
        _require_domain(tracer, function, x if isinstance(x, Int) else Float(scalar), result)
        return result

    return call


def _require_domain(tracer: Tracer, function: object, x: Int | Float, result: Value) -> None:
    if function is math.exp:
        floats.require_finite(tracer, result, x, message="math.exp() overflows")
    elif function in (math.sqrt, math.log):
        is_outside = binary(tracer, ast.Lt() if function is math.sqrt else ast.LtE(), x, 0)
        tracer.require(1 - truth(tracer, is_outside), "math domain error")
    elif function in (math.sin, math.cos) and isinstance(x, Float):
        is_infinite = elementwise.TABLE[ops.isinf](tracer, x.scalar)
        tracer.require(1 - truth(tracer, is_infinite), "math domain error")


_TENSOR_EQUIVALENTS: dict[Callable[..., Value], tuple[object, Implementation]] = {
    round: (ops.round, _int),
    math.floor: (ops.floor, _int),
    math.ceil: (ops.ceil, _int),
    math.trunc: (ops.trunc, _int),
    math.fabs: (ops.abs, _float),
    math.sqrt: (ops.sqrt, _float),
    math.exp: (ops.exp, _float),
    math.log: (ops.log, _float),
    math.sin: (ops.sin, _float),
    math.cos: (ops.cos, _float),
    math.tanh: (ops.tanh, _float),
    math.erf: (ops.erf, _float),
    math.isnan: (ops.isnan, _bool),
    math.isinf: (ops.isinf, _bool),
    math.isfinite: (ops.isfinite, _bool),
}
for _function, (_equivalent, _convert) in _TENSOR_EQUIVALENTS.items():
    implements(_function)(_scalar_function(_function, _equivalent, _convert))
