"""Carries symbolic values through small integer tensors, so that shape arithmetic vanishes.

Tensors wrap around, and expressions do not. So an operation stays with the kernels unless it cannot
overflow while every axis is shorter than 2**31, and a check stops the runs in which it would.
`b * s * h` can overflow, but if the result is used as a size that is an error anyway: `as_sizes`
follows such products too.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, MutableMapping, Sequence
from typing import TypeAlias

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
_LONGEST_AXIS = 2**31 - 1
_LARGEST = 2**62 - 1
"""Half of int64's range, which leaves room to compare two values by their difference."""
_LIMITS = {I64: (-_LARGEST, _LARGEST), I32: (-(2**31), 2**31 - 1), BOOL: (-_LARGEST, _LARGEST)}
_LARGEST_FACTOR = {I64: 2**31, I32: 2**16, BOOL: 2**31}
"""A size is not scaled or shifted by more, unless it is meant to wrap around, as in a hash."""
_HIGHEST_POWER = 2

_IsAllowed: TypeAlias = Callable[[Dim, DType], bool]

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
    """Like `_objects`, but refuses unbounded int64s, whose arithmetic must wrap around."""
    if (arrays := _objects(values)) is None:
        return None
    symbols = sym.symbols(*(element for array in arrays for element in array.flat))
    return None if any(symbol.high is None for symbol in symbols) else arrays


def _emit(builder: Builder, elements: object, dtype: DType) -> Value:
    array = np.asarray(elements, object)
    values = tuple(array.flat)
    if is_concrete(values):
        wrapped = np.array([value % 2**64 for value in values], np.uint64)
        return builder.constant(wrapped.astype(dtype).reshape(array.shape))
    return builder.emit(Sizes(values, array.shape, dtype))


def _cannot_overflow(dim: Dim, dtype: DType) -> bool:
    (low, high), (least, greatest) = sym.bounds_within(dim, _LONGEST_AXIS), _LIMITS[dtype]
    return least <= low and high <= greatest and sym.peak_within(dim, _LONGEST_AXIS) <= _LARGEST


def _looks_like_size(dim: Dim, dtype: DType) -> bool:
    """Whether `dim` looks like a size: made of products of sizes and modest numbers."""
    return _cannot_overflow(dim, dtype) or all(
        abs(coefficient) <= _LARGEST_FACTOR[dtype]
        and all(monomial.count(atom) <= _HIGHEST_POWER for atom in monomial)
        for part in sym.parts(dim)
        for monomial, coefficient in sym.terms(part).items()
    )


def _emit_computed(
    builder: Builder, elements: object, dtype: DType, is_allowed: _IsAllowed
) -> Value | None:
    symbolic = [dim for dim in np.asarray(elements, object).flat if not isinstance(dim, int)]
    if any(sym.is_unwieldy(dim) or not is_allowed(dim, dtype) for dim in symbolic):
        return None
    for dim in symbolic:
        for part in sym.parts(dim):
            held_in = I32 if part is dim and dtype == I32 else I64
            least, greatest = _LIMITS[held_in]
            fits = sym.at_least(part, least) * sym.at_least(greatest, part)
            builder.require(fits, f"the size {{0}} is too large for {held_in} arithmetic", part)
    return _emit(builder, elements, dtype)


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


def _elementwise(
    is_allowed: _IsAllowed, builder: Builder, op: Elementwise, *inputs: Value
) -> Value | None:
    is_logic = inputs[0].dtype == BOOL and op.fn in _LOGIC
    function = _LOGIC[op.fn] if is_logic else _FUNCTIONS.get(op.fn)
    return None if function is None else _map(is_allowed, builder, op, function, inputs)


def floor_remainder(builder: Builder, a: Value, b: Value) -> Value | None:
    """The remainder with the sign of `b`, if both are known symbolically. No primitive has it."""
    return _map(_cannot_overflow, builder, Elementwise(Fn.REM), sym.mod, (a, b))


def _map(
    is_allowed: _IsAllowed,
    builder: Builder,
    op: Elementwise,
    function: Callable[..., Dim],
    inputs: tuple[Value, ...],
) -> Value | None:
    if (arrays := _operands(inputs)) is None:
        return None
    result = op.infer(*(value.tensor for value in inputs))
    if not _is_small(result.shape):
        return None
    if op.fn in (Fn.DIV, Fn.REM):
        for divisor in arrays[1].flat:
            builder.require(1 - sym.equal(divisor, 0), "integer division by zero")
    elements = np.frompyfunc(function, len(arrays), 1)(*arrays)
    return _emit_computed(builder, elements, result.dtype, is_allowed)


def _cast(is_allowed: _IsAllowed, builder: Builder, op: Cast, x: Value) -> Value | None:
    arrays = _operands((x,))
    if arrays is None or op.dtype not in _DTYPES:
        return None
    [array] = arrays
    if op.dtype == BOOL:
        array = np.frompyfunc(lambda dim: 1 - sym.equal(dim, 0), 1, 1)(array)
    return _emit_computed(builder, array, op.dtype, is_allowed)


def _reduce(is_allowed: _IsAllowed, builder: Builder, op: Reduce, x: Value) -> Value | None:
    arrays = _operands((x,))
    if arrays is None or op.reducer not in _FUNCTIONS:
        return None
    [array] = arrays
    function = _FUNCTIONS[op.reducer]

    def combine(a: Dim | None, b: Dim | None) -> Dim | None:
        # A product of sums doubles in size with each element, so this gives up early.
        return None if a is None or b is None or sym.is_unwieldy(a) else function(a, b)

    for axis in op.axes:
        array = np.frompyfunc(combine, 2, 1).reduce(array, axis, keepdims=True)
    if any(element is None for element in array.flat):
        return None
    return _emit_computed(builder, array, x.dtype, is_allowed)


def _rules(is_allowed: _IsAllowed) -> tuple[Rule, ...]:
    return (
        *((movement, _move) for movement in (Reshape, Transpose, Slice, Broadcast, Concat)),
        (Gather, _gather),
        (Elementwise, functools.partial(_elementwise, is_allowed)),
        (Cast, functools.partial(_cast, is_allowed)),
        (Reduce, functools.partial(_reduce, is_allowed)),
    )


SHAPE_ARITHMETIC = _rules(_cannot_overflow)
_SIZE_ARITHMETIC = dict(_rules(_looks_like_size))


def as_sizes(
    builder: Builder, value: Value, followed: MutableMapping[Value, Value], known: sym.Assumptions
) -> Value:
    """`value`, for use as sizes: symbolic if it can be. `followed` keeps the answers so far."""
    pending = [value]
    while pending:
        inputs = _followed_inputs(pending[-1])
        if unknown := [source for source in inputs if source not in followed]:
            pending += unknown
        elif (last := pending.pop()) not in followed:
            result = _recomputed(builder, last, [followed[source] for source in inputs])
            if isinstance(sizes := result.op, Sizes):
                values = np.array([*map(known.simplify, sizes.values)], object)
                result = _emit(builder, values.reshape(sizes.shape), sizes.dtype)
            followed[last] = result
    return followed[value]


def _followed_inputs(value: Value) -> Sequence[Value]:
    could_be_sizes = value.dtype in _DTYPES and _is_small(value.shape)
    return value.inputs if could_be_sizes and type(value.op) in _SIZE_ARITHMETIC else ()


def _recomputed(builder: Builder, value: Value, inputs: Sequence[Value]) -> Value:
    if value.op is None or not inputs:
        return value
    if (symbolic := _SIZE_ARITHMETIC[type(value.op)](builder, value.op, *inputs)) is not None:
        return symbolic
    # Constants may now fold, and a concatenation keeps the pieces that are known.
    return value if tuple(inputs) == value.inputs else builder.emit(value.op, *inputs)
