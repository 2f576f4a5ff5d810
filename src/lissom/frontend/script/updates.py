"""`x += y` and `x[i] = y`. They rebind `x`, and `aliasing` checks that Python would agree."""

from __future__ import annotations

import ast

import numpy as np

from lissom.compiler.loop.scalar import F32, F64, dtype_name
from lissom.errors import CompileError
from lissom.frontend.script.arrays.subscripts import subscript, with_items
from lissom.frontend.script.expressions import evaluate, iterable, operate
from lissom.frontend.script.frame import Frame, Variables
from lissom.frontend.script.item_assignments import ItemAssign
from lissom.frontend.script.observations import Category, category
from lissom.frontend.script.values import Value, default_dtype, describe, is_demoted
from lissom.frontend.tensors import Tensor
from lissom.frontend.tensors.shaping import view


def updated(frame: Frame, statement: ast.AugAssign, variables: Variables) -> Value:
    """The new value of the statement's target."""
    old = evaluate(frame, statement.target, variables)
    observations, memory = frame.program.observations, category(old)
    if isinstance(statement, ItemAssign):
        new = _with_items(frame, statement, old, variables)
        observations.in_place.setdefault(statement, False)
        observations.value(statement, new)
        return new
    new = operate(frame, statement.op, old, iterable(frame, statement.value, variables))
    if memory in (Category.VECTOR, Category.MATRIX):
        new = _as_stored_in(old, new, statement)
    if memory not in (Category.IMMUTABLE, Category.CONTAINER):
        # Whether a scalar is an array, which keeps its type, is only found out later.
        retypes = memory is Category.SCALAR and (new.dtype, new.shape) != (default_dtype(old), ())
        observations.in_place[statement] = observations.in_place.get(statement, False) or retypes
    observations.value(statement, new)
    return new


def _with_items(frame: Frame, statement: ItemAssign, old: Value, variables: Variables) -> Value:
    if category(old) not in (Category.VECTOR, Category.MATRIX):
        raise CompileError(f"only an array with axes can be changed in place, not {describe(old)}")
    tracer, key = frame.program.tracer, evaluate(frame, statement.key, variables)
    value = iterable(frame, statement.value, variables)
    if statement.augmented:
        items = subscript(tracer, old, key)
        value = operate(frame, statement.op, items, value)
        if items.rank and not np.can_cast(default_dtype(value), items.dtype, "same_kind"):
            raise CompileError(f"{describe(items)} cannot take {describe(value)} in place")
    return with_items(tracer, old, key, value)


def _as_stored_in(old: Tensor | np.ndarray, new: Tensor, statement: ast.AugAssign) -> Tensor:
    """Converts `new` to the dtype and shape of `old`, as NumPy does when it writes in place."""
    dtype, name = default_dtype(old), ast.unparse(statement.target)
    if (dtype, new.dtype) == (F32, F64) and is_demoted(old):
        dtype = F64
    # An f32 array may be float64 in NumPy, so whether NumPy would round the result is unknown.
    fits = np.can_cast(new.dtype, dtype, "same_kind") and (dtype, new.dtype) != (F32, F64)
    if not fits or new.rank != len(old.shape):
        rewrite = ast.unparse(ast.BinOp(statement.target, statement.op, statement.value))
        raise CompileError(
            f"{name!r} is {describe(old)}, and cannot take {describe(new)} in place: write "
            f"`{name} = {rewrite}`, or convert the operand to {dtype_name(dtype)}"
        )
    for axis, (size, wanted) in enumerate(zip(new.shape, old.shape, strict=True)):
        message = f"the result has {{0}} on axis {axis}, but must fit in {name!r}, which has {{1}}"
        new.tracer.require_equal(size, wanted, message)
    return (new if new.shape == old.shape else view(new, old.shape)).astype(dtype)
