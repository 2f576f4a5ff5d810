"""The elementwise functions, and the products of matrices."""

from __future__ import annotations

import ast
import functools
import math
import operator
from collections.abc import Callable

from lissom import ops
from lissom.compiler.loop.scalar import BOOL, F32, Fn
from lissom.frontend.script.arrays import ufuncs
from lissom.frontend.script.arrays.arguments import promoted, promoted_arrays, real, tensor
from lissom.frontend.script.arrays.operators import on_tensors
from lissom.frontend.script.arrays.tables import Implementation, implements
from lissom.frontend.script.values import Value
from lissom.frontend.tensors import Tensor, Tracer, activations, arithmetic
from lissom.frontend.tensors.shaping import merge_trailing, move_axis, view
from lissom.frontend.tensors.tensor import elementwise


def _transcendental(function: Callable[[Tensor], Tensor]) -> Implementation:
    return lambda tracer, x: function(real(tracer, x))


def _unary(function: Callable[[Tensor], Tensor]) -> Implementation:
    return lambda tracer, x, /: function(tensor(tracer, x))


def _binary(function: Callable[[Tensor, Tensor], Tensor]) -> Implementation:
    return lambda tracer, x1, x2, /: function(*promoted(tracer, x1, x2))


def _logical(function: Callable[[Tensor, Tensor], Tensor]) -> Implementation:
    return lambda tracer, x1, x2, /: function(tensor(tracer, x1, BOOL), tensor(tracer, x2, BOOL))


def _operator(op: ast.operator | ast.cmpop) -> Implementation:
    return lambda tracer, x1, x2, /: on_tensors(tracer, op, x1, x2)


def _rounded(fn: Fn, x: Tensor) -> Tensor:
    return elementwise(fn, x) if x.dtype.kind == "f" else x


def _truncated(x: Tensor) -> Tensor:
    return arithmetic.where(ufuncs.bool_as_int8(x) < 0, _rounded(Fn.CEIL, x), _rounded(Fn.FLOOR, x))


def _magnitude(x: Tensor) -> Tensor:
    return abs(x.astype(x.dtype if x.dtype.kind == "f" else F32))


_TRANSCENDENTAL: dict[Callable[..., Value], Callable[[Tensor], Tensor]] = {
    ops.exp: arithmetic.exp,
    ops.log: arithmetic.log,
    ops.sin: functools.partial(elementwise, Fn.SIN),
    ops.cos: functools.partial(elementwise, Fn.COS),
    ops.erf: functools.partial(elementwise, Fn.ERF),
    ops.tanh: activations.tanh,
    ops.sigmoid: activations.sigmoid,
    ops.gelu: activations.gelu,
}

_OPERATORS: dict[object, ast.operator | ast.cmpop] = {
    ops.add: ast.Add(),
    ops.subtract: ast.Sub(),
    ops.multiply: ast.Mult(),
    ops.divide: ast.Div(),
    ops.floor_divide: ast.FloorDiv(),
    ops.remainder: ast.Mod(),
    ops.power: ast.Pow(),
    ops.matmul: ast.MatMult(),
    ops.left_shift: ast.LShift(),
    ops.right_shift: ast.RShift(),
    ops.bitwise_and: ast.BitAnd(),
    ops.bitwise_or: ast.BitOr(),
    ops.bitwise_xor: ast.BitXor(),
    ops.equal: ast.Eq(),
    ops.not_equal: ast.NotEq(),
    ops.less: ast.Lt(),
    ops.less_equal: ast.LtE(),
    ops.greater: ast.Gt(),
    ops.greater_equal: ast.GtE(),
}

TABLE: dict[object, Implementation] = {
    **{key: _transcendental(function) for key, function in _TRANSCENDENTAL.items()},
    **{key: _operator(op) for key, op in _OPERATORS.items()},
    ops.sqrt: lambda tracer, x, /: arithmetic.sqrt(real(tracer, x)),
    ops.relu: lambda tracer, x: activations.relu(promoted(tracer, x, 0)[0]),
    ops.abs: _unary(lambda x: x if x.dtype == BOOL else abs(x)),
    ops.negative: _unary(ufuncs.negative),
    ops.invert: _unary(ufuncs.invert),
    ops.sign: _unary(lambda x: arithmetic.sign(ufuncs.bool_as_int8(x))),
    ops.square: _unary(lambda x: ufuncs.bool_as_int8(x) * ufuncs.bool_as_int8(x)),
    ops.floor: _unary(functools.partial(_rounded, Fn.FLOOR)),
    ops.ceil: _unary(functools.partial(_rounded, Fn.CEIL)),
    ops.round: _unary(functools.partial(_rounded, Fn.ROUND)),
    ops.trunc: _unary(_truncated),
    ops.isnan: _unary(arithmetic.is_nan),
    ops.isinf: _unary(lambda x: arithmetic.equal(_magnitude(x), math.inf)),
    ops.isfinite: _unary(lambda x: _magnitude(x) < math.inf),
    ops.logical_not: _unary(lambda x: ~x.astype(BOOL)),
    ops.logical_and: _logical(operator.and_),
    ops.logical_or: _logical(operator.or_),
    ops.logical_xor: _logical(operator.xor),
    ops.minimum: _binary(ufuncs.minimum),
    ops.maximum: _binary(ufuncs.maximum),
}
for _function, _implementation in TABLE.items():
    implements(_function)(_implementation)
implements(method="round")(TABLE[ops.round])


@implements(ops.where)
def _where(tracer: Tracer, condition: Value, x: Value, y: Value, /) -> Tensor:
    return arithmetic.where(tensor(tracer, condition, BOOL), *promoted(tracer, x, y))


@implements(ops.clip)
def _clip(tracer: Tracer, a: Value, a_min: Value = None, a_max: Value = None) -> Tensor:
    result = a
    for limit, function in ((a_min, ufuncs.maximum), (a_max, ufuncs.minimum)):
        if limit is not None:
            others = [x for x in (a_min, a_max) if x is not None]
            result = function(*promoted(tracer, result, limit, *others)[:2])
    return tensor(tracer, result)


@implements(method="clip")
def _clip_method(tracer: Tracer, a: Value, /, min: Value = None, max: Value = None) -> Tensor:  # noqa: A002
    return _clip(tracer, a, min, max)


@implements(ops.dot, method="dot")
def _dot(tracer: Tracer, a: Value, b: Value) -> Tensor:
    left, right = promoted_arrays(tracer, a, b)
    if left.rank == 0 or right.rank == 0:
        return ufuncs.multiply(left, right)
    if right.rank <= 2:
        return ufuncs.matrix_product(left, right)
    columns = move_axis(right, -2, 0)
    product = ufuncs.matrix_product(left, merge_trailing(columns, 1))
    return view(product, (*left.shape[:-1], *columns.shape[1:]))


@implements(ops.outer)
def _outer(tracer: Tracer, a: Value, b: Value) -> Tensor:
    left, right = promoted_arrays(tracer, a, b)
    return ufuncs.multiply(view(left, (left.type.size, 1)), view(right, (1, right.type.size)))
