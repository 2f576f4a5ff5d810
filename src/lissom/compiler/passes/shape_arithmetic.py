"""Carries symbolic values through small integer tensors, so that shape arithmetic vanishes."""

from __future__ import annotations

import operator
from collections.abc import Callable

import numpy as np

from lissom.compiler import sym
from lissom.compiler.graph.builder import Builder, Rule, constant_of
from lissom.compiler.graph.ir import Value
from lissom.compiler.graph.op import TensorOp, symbols_in
from lissom.compiler.graph.types import Array, concrete, is_concrete
from lissom.compiler.loop.scalar import BOOL, I32, I64, DType, Fn
from lissom.compiler.ops import (
    Broadcast,
    Cast,
    Concat,
    Elementwise,
    Gather,
    Reduce,
    Reshape,
    Sizes,
    Slice,
    Transpose,
)
from lissom.compiler.sym import Dim, Shape
from lissom.errors import ExecutionError

_MAX_ELEMENTS = 64
_DTYPES = (I64, I32, BOOL)
_MAX_FACTOR = 2**31
"""A larger constant may be meant to wrap around, which symbolic sums and products do not."""

_FUNCTIONS: dict[Fn, Callable[..., Dim]] = {
    Fn.ADD: operator.add,
    Fn.SUB: operator.sub,
    Fn.MUL: operator.mul,
    Fn.DIV: sym.truncdiv,
    Fn.REM: lambda a, b: a - b * sym.truncdiv(a, b),
    Fn.MIN: sym.minimum,
    Fn.MAX: sym.maximum,
    Fn.NEG: operator.neg,
    Fn.ABS: lambda a: sym.maximum(a, -a),
    Fn.EQUAL: sym.equal,
    Fn.LESS: lambda a, b: sym.at_least(b, a + 1),
    Fn.LESS_EQUAL: lambda a, b: sym.at_least(b, a),
    Fn.SELECT: sym.select,
}
_LOGIC: dict[Fn, Callable[..., Dim]] = {
    Fn.AND: operator.mul,
    Fn.OR: sym.either,
    Fn.XOR: lambda a, b: 1 - sym.equal(a, b),
    Fn.NOT: lambda a: 1 - a,
}


def sizes_of(value: Value) -> Shape | None:
    """The elements, in row-major order, of a small integer tensor that is known symbolically."""
    if isinstance(value.op, Sizes):
        return value.op.values
    if value.dtype.kind in "biu" and _is_small(value.shape):
        array = constant_of(value)
        return None if array is None else tuple(int(number) for number in array.flat)
    return None


def _is_small(shape: Shape) -> bool:
    return is_concrete(shape) and sym.bounds(sym.product(shape))[1] <= _MAX_ELEMENTS


def _objects(values: tuple[Value, ...]) -> list[Array] | None:
    """The inputs as arrays of expressions, if all are known and one is symbolic."""
    if not any(isinstance(value.op, Sizes) for value in values):
        return None
    arrays = []
    for value in values:
        elements = sizes_of(value)
        if elements is None or value.dtype not in _DTYPES:
            return None
        arrays.append(np.array(elements, object).reshape(concrete(value.shape)))
    return arrays


def _operands(values: tuple[Value, ...]) -> list[Array] | None:
    """Like `_objects`, but not for arbitrary int64s: in tensors, their arithmetic wraps around."""
    arrays = _objects(values)
    symbols = sym.symbols(*(element for array in arrays or () for element in array.flat))
    return None if any(symbol.high is None for symbol in symbols) else arrays


def _emit(builder: Builder, elements: object, dtype: DType) -> Value:
    array = np.asarray(elements, object)
    values = tuple(array.flat)
    if is_concrete(values):
        wrapped = np.array([value % 2**64 for value in values], np.uint64)
        return builder.constant(wrapped.astype(dtype).reshape(array.shape))
    if dtype == I32:
        for value in values:
            fits = sym.at_least(value, -(2**31)) * sym.at_least(2**31 - 1, value)
            builder.require(fits, "the size {0} does not fit in an int32", value)
    return builder.emit(Sizes(values, array.shape, dtype))


def _move(builder: Builder, op: TensorOp, *inputs: Value) -> Value | None:
    arrays = _objects(inputs)
    if arrays is None or symbols_in(op) or not _is_small(op.infer(*(v.type for v in inputs)).shape):
        return None
    return _emit(builder, op.evaluate(*arrays), inputs[0].dtype)


def _gather(builder: Builder, op: Gather, x: Value, indices: Value) -> Value | None:
    arrays = _objects((x,))
    if arrays is None or not _is_small(op.infer(x.tensor, indices.tensor).shape):
        return None
    if (positions := constant_of(indices)) is None:
        return None
    try:
        return _emit(builder, op.evaluate(arrays[0], positions), x.dtype)
    except ExecutionError:
        return None  # Only an error if this node runs.


def _elementwise(builder: Builder, op: Elementwise, *inputs: Value) -> Value | None:
    result = op.infer(*(value.tensor for value in inputs))
    function = _FUNCTIONS.get(op.fn) or (_LOGIC.get(op.fn) if result.dtype == BOOL else None)
    arrays = _operands(inputs)
    if arrays is None or function is None or not _is_small(result.shape):
        return None
    if op.fn in (Fn.ADD, Fn.SUB, Fn.MUL) and any(
        isinstance(x, int) and abs(x) > _MAX_FACTOR for array in arrays for x in array.flat
    ):
        return None
    if op.fn in (Fn.DIV, Fn.REM):
        for divisor in arrays[1].flat:
            builder.require(1 - sym.equal(divisor, 0), "integer division by zero")
    return _emit(builder, np.frompyfunc(function, len(arrays), 1)(*arrays), result.dtype)


def _cast(builder: Builder, op: Cast, x: Value) -> Value | None:
    arrays = _operands((x,))
    if arrays is None or op.dtype not in _DTYPES:
        return None
    [array] = arrays
    if op.dtype == BOOL:
        array = np.frompyfunc(lambda dim: 1 - sym.equal(dim, 0), 1, 1)(array)
    return _emit(builder, array, op.dtype)


def _reduce(builder: Builder, op: Reduce, x: Value) -> Value | None:
    arrays = _operands((x,))
    if arrays is None or op.reducer not in _FUNCTIONS:
        return None
    [array] = arrays
    for axis in op.axes:
        array = np.frompyfunc(_FUNCTIONS[op.reducer], 2, 1).reduce(array, axis, keepdims=True)
    return _emit(builder, array, x.dtype)


SHAPE_ARITHMETIC: tuple[Rule, ...] = (
    *((movement, _move) for movement in (Reshape, Transpose, Slice, Broadcast, Concat)),
    (Gather, _gather),
    (Elementwise, _elementwise),
    (Cast, _cast),
    (Reduce, _reduce),
)
