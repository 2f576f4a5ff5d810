"""Python's operators: folded on numbers, in registers on ints, and NumPy's on tensors."""

from __future__ import annotations

import ast
import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from lissom.compiler import sym
from lissom.compiler.loop.scalar import BOOL, I64
from lissom.compiler.sym import Dim
from lissom.errors import CompileError
from lissom.frontend.script.arrays import floats, integers, ufuncs
from lissom.frontend.script.arrays.arguments import (
    common_dtype,
    is_weak,
    promoted,
    real_dtype,
    tensor,
)
from lissom.frontend.script.arrays.precision import with_float64
from lissom.frontend.script.values import (
    Float,
    Int,
    Value,
    as_int,
    boolean,
    default_dtype,
    describe,
    integer,
    is_numeric,
    truth,
)
from lissom.frontend.tensors import ShapeError, Tensor, Tracer
from lissom.frontend.tensors.arithmetic import equal

_MAX_FOLDED_BITS = 4096


@dataclass(frozen=True)
class _Arithmetic:
    symbol: str
    on_numbers: Callable[[Any, Any], Any]
    on_tensors: Callable[[Tensor, Tensor], Tensor]
    on_ints: Callable[[Tracer, Dim, Dim], Dim] | None = None
    on_bools: Callable[[Dim, Dim], Dim] | None = None


@dataclass(frozen=True)
class _Comparison:
    symbol: str
    on_numbers: Callable[[Any, Any], Any]
    on_tensors: Callable[[Tensor, Tensor], Tensor]
    on_ints: Callable[[Dim, Dim], Dim]


_ARITHMETIC: dict[type[ast.AST], _Arithmetic] = {
    ast.Add: _Arithmetic("+", operator.add, ufuncs.add, lambda _, a, b: a + b),
    ast.Sub: _Arithmetic("-", operator.sub, ufuncs.subtract, lambda _, a, b: a - b),
    ast.Mult: _Arithmetic("*", operator.mul, ufuncs.multiply, integers.multiply),
    ast.Div: _Arithmetic("/", operator.truediv, operator.truediv),
    ast.FloorDiv: _Arithmetic("//", operator.floordiv, ufuncs.floor_divide, integers.floor_divide),
    ast.Mod: _Arithmetic("%", operator.mod, ufuncs.remainder, integers.modulo),
    ast.Pow: _Arithmetic("**", operator.pow, ufuncs.power, integers.power),
    ast.MatMult: _Arithmetic("@", operator.matmul, ufuncs.matrix_product),
    ast.LShift: _Arithmetic("<<", operator.lshift, ufuncs.shift_left, integers.shift_left),
    ast.RShift: _Arithmetic(">>", operator.rshift, ufuncs.shift_right, integers.shift_right),
    ast.BitAnd: _Arithmetic("&", operator.and_, ufuncs.bitwise_and, on_bools=sym.minimum),
    ast.BitOr: _Arithmetic("|", operator.or_, ufuncs.bitwise_or, on_bools=sym.either),
    ast.BitXor: _Arithmetic(
        "^", operator.xor, ufuncs.bitwise_xor, on_bools=lambda a, b: 1 - sym.equal(a, b)
    ),
}

_COMPARISONS: dict[type[ast.AST], _Comparison] = {
    ast.Eq: _Comparison("==", operator.eq, equal, integers.equal),
    ast.NotEq: _Comparison(
        "!=", operator.ne, lambda a, b: ~equal(a, b), lambda a, b: 1 - integers.equal(a, b)
    ),
    ast.Lt: _Comparison("<", operator.lt, operator.lt, integers.less),
    ast.Gt: _Comparison(">", operator.gt, operator.gt, lambda a, b: integers.less(b, a)),
    ast.LtE: _Comparison("<=", operator.le, operator.le, lambda a, b: 1 - integers.less(b, a)),
    ast.GtE: _Comparison(">=", operator.ge, operator.ge, lambda a, b: 1 - integers.less(a, b)),
}


def binary(tracer: Tracer, op: ast.operator | ast.cmpop, a: Value, b: Value) -> Value:
    rule = _ARITHMETIC.get(type(op)) or _COMPARISONS.get(type(op))
    if rule is None or not (is_numeric(a) and is_numeric(b)):
        raise _undefined("this operator" if rule is None else rule.symbol, a, b)
    if isinstance(a, int | float) and isinstance(b, int | float):
        return _fold(rule, a, b)
    if isinstance(rule, _Comparison):
        if _compares_in_registers(a, b):
            holds = boolean(rule.on_ints(as_int(tracer, a), as_int(tracer, b)))
            # A branch on this tensor reads the register again, so it runs no kernel either.
            return holds if is_weak(a) and is_weak(b) else tensor(tracer, holds)
        if is_weak(a) and is_weak(b):
            return boolean(truth(tracer, on_tensors(tracer, op, a, b)))
    elif is_weak(a) and is_weak(b):
        return _on_python_numbers(tracer, op, a, b)
    if isinstance(op, ast.MatMult):
        return on_tensors(tracer, op, a, b)
    is_ill_conditioned = not isinstance(op, ast.Mult | ast.Div)
    return with_float64(on_tensors, is_ill_conditioned=is_ill_conditioned)(tracer, op, a, b)


def on_tensors(tracer: Tracer, op: ast.operator | ast.cmpop, a: Value, b: Value) -> Tensor:
    """NumPy's function for an operator, which makes a tensor even of Python numbers."""
    if type(op) in _COMPARISONS:
        return ufuncs.compare(tracer, _COMPARISONS[type(op)].on_tensors, a, b)
    if isinstance(op, ast.Div):
        dtype = real_dtype(a, b)
        return tensor(tracer, a, dtype) / tensor(tracer, b, dtype)
    return _ARITHMETIC[type(op)].on_tensors(*promoted(tracer, a, b))


def _undefined(symbol: str, *operands: Value) -> CompileError:
    return CompileError(f"{symbol} is not defined for {' and '.join(map(describe, operands))}")


def _fold(rule: _Arithmetic | _Comparison, a: float, b: float) -> Value:
    too_large = ShapeError(f"the result of {rule.symbol} is too large")
    if isinstance(a, int) and isinstance(b, int):
        growth = {"**": (abs(a).bit_length() - 1) * b if abs(a) > 1 else 0, "<<": b if a else 0}
        if growth.get(rule.symbol, 0) > _MAX_FOLDED_BITS:
            raise too_large
    try:
        result = rule.on_numbers(a, b)
    except TypeError:
        raise _undefined(rule.symbol, a, b) from None
    except ZeroDivisionError:
        raise ShapeError("division by zero") from None
    except OverflowError:
        raise too_large from None
    except ValueError as error:
        raise ShapeError(str(error)) from None
    if isinstance(result, complex):
        raise ShapeError(f"{a} ** {b} is not a real number")
    if isinstance(result, int) and result.bit_length() > _MAX_FOLDED_BITS:
        raise too_large
    return result


def _compares_in_registers(a: Value, b: Value) -> bool:
    """Comparing an integer scalar with an int in registers saves a loop's test one kernel."""

    def fits_register(x: Value) -> bool:
        if is_weak(x):
            return not isinstance(x, float | Float)
        return not x.shape and x.dtype.kind in "iu" and np.can_cast(x.dtype, I64)

    return fits_register(a) and fits_register(b) and (is_weak(a) or is_weak(b))


def _on_python_numbers(tracer: Tracer, op: ast.operator | ast.cmpop, a: Value, b: Value) -> Value:
    """Arithmetic on Python numbers, at least one of which is only known at run time."""
    rule, dtype = _ARITHMETIC[type(op)], common_dtype(a, b)
    if isinstance(op, ast.MatMult):
        raise _undefined(rule.symbol, a, b)
    if isinstance(op, ast.Div | ast.FloorDiv | ast.Mod):
        floats.require_divisor(tracer, b)
    if isinstance(op, ast.Pow) and (dtype.kind == "f" or (isinstance(b, int) and b < 0)):
        return floats.power(tracer, a, b)
    if isinstance(op, ast.Div) or dtype.kind == "f":
        return floats.apply(tracer, rule.on_tensors, a, b)
    left, right = (integers.checked(as_int(tracer, x)) for x in (a, b))
    if dtype == BOOL and rule.on_bools is not None:
        return boolean(rule.on_bools(left, right))
    if rule.on_ints is not None:
        return integer(integers.checked(rule.on_ints(tracer, left, right)))
    if isinstance(op, ast.BitAnd) and _is_mask(right):
        return integer(integers.modulo(tracer, left, right + 1))
    return integer(as_int(tracer, on_tensors(tracer, op, a, b)))


def _is_mask(dim: Dim) -> bool:
    return isinstance(dim, int) and 0 <= dim < integers.MAX and dim & (dim + 1) == 0


@with_float64
def unary(tracer: Tracer, op: ast.unaryop, x: Value) -> Value:
    symbol = {ast.USub: "-", ast.UAdd: "+", ast.Invert: "~"}.get(type(op))
    if symbol is None or not is_numeric(x) or (symbol == "~" and isinstance(x, float | Float)):
        raise _undefined(symbol or "this operator", x)
    if isinstance(x, Float):
        return x if symbol == "+" else floats.apply(tracer, operator.neg, x)
    if not is_weak(x):
        value = tensor(tracer, x)
        if symbol == "+":
            return value
        return ufuncs.negative(value) if symbol == "-" else ufuncs.invert(value)
    if symbol == "~" and default_dtype(x) == BOOL:
        raise CompileError("~ of a bool is -1 or -2 in Python, but a bool in NumPy: use 'not'")
    number = x.dim if isinstance(x, Int) else x
    result = {"-": -number, "+": number + 0, "~": -number - 1}[symbol]
    return integer(integers.checked(result)) if isinstance(x, Int) else result
