"""Reads the arguments of NumPy's functions: tensors and their common dtype, shapes, axes..."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from lissom.compiler import sym
from lissom.compiler.graph.types import DTYPES
from lissom.compiler.loop.scalar import BOOL, I64, DType, dtype_name
from lissom.compiler.sym import Dim
from lissom.errors import CompileError, UnsupportedError
from lissom.frontend.script.arrays.integers import checked
from lissom.frontend.script.values import (
    Float,
    Int,
    Value,
    as_int,
    as_tensor,
    default_dtype,
    describe,
    is_numeric,
)
from lissom.frontend.tensors import Tensor, Tracer
from lissom.frontend.tensors.shaping import stack, view
from lissom.frontend.tensors.sizes import read_elements
from lissom.frontend.tensors.tensor import constant
from lissom.language.annotations import ElementType


def is_weak(value: Value) -> bool:
    """Whether it is a Python number, which takes the dtype of a tensor of its kind."""
    return isinstance(value, int | float | Int | Float)


def is_python_int(value: Value) -> bool:
    return is_weak(value) and default_dtype(value) == I64


def has_shape(value: Value) -> bool:
    """Whether it has an array's attributes. A float does, as it may be a NumPy scalar."""
    return isinstance(value, Tensor | np.ndarray | Float | float)


def common_dtype(*values: Value) -> DType:
    """NumPy's promotion, except that integers never make a float wider."""
    strong = [_own_dtype(value) for value in values if not is_weak(value)]
    weak = {default_dtype(value) for value in values if is_weak(value)}
    if floats := [dtype for dtype in strong if dtype.kind == "f"]:
        return np.result_type(*floats)
    if (real := default_dtype(0.0)) in weak:
        return real
    dtype = np.result_type(BOOL, *strong)
    if dtype.kind == "f":
        names = " and ".join(dict.fromkeys(map(dtype_name, strong)))
        raise CompileError(f"no integer type holds both {names}: convert one with astype")
    return I64 if dtype == BOOL and I64 in weak else dtype


def _own_dtype(value: Value) -> DType:
    if isinstance(value, tuple):
        # NumPy makes arrays of the numbers in a list, so they take part in promotion.
        items = [np.zeros((), I64) if is_python_int(x) else x for x in leaves(value)]
        return common_dtype(*(items or [0.0]))
    if not is_numeric(value):
        raise CompileError(f"expected a tensor or a number, not {describe(value)}")
    if (dtype := default_dtype(value)) not in DTYPES:
        raise UnsupportedError(f"arrays of {dtype} are not supported")
    return dtype


def leaves(value: Value) -> Iterator[Value]:
    if isinstance(value, tuple):
        for item in value:
            yield from leaves(item)
    else:
        yield value


def real_dtype(*values: Value) -> DType:
    """The dtype in which a function of real numbers works on `values`."""
    return common_dtype(*values, 0.0)


def tensor(tracer: Tracer, value: Value, dtype: DType | None = None) -> Tensor:
    """Converts an array-like to a tensor: a numeric value, or nested lists and tuples of them."""
    dtype = common_dtype(value) if dtype is None else dtype
    if isinstance(value, tuple):
        if not value:
            return constant(tracer, (), dtype)
        return stack([tensor(tracer, item, dtype) for item in value], 0)
    if isinstance(value, Int) and dtype.kind in "iu" and dtype != I64:
        limits = np.iinfo(dtype)
        fits = sym.equal(value.dim, _clamped(value.dim, limits.min, limits.max))
        tracer.require(fits, f"{{0}} does not fit in {dtype_name(dtype)}", value.dim)
    return as_tensor(tracer, value, dtype)


def _clamped(dim: Dim, low: int, high: int) -> Dim:
    return sym.maximum(dim if high > np.iinfo(I64).max else sym.minimum(dim, high), low)


def real(tracer: Tracer, value: Value) -> Tensor:
    return tensor(tracer, value, real_dtype(value))


def promoted(tracer: Tracer, *values: Value) -> list[Tensor]:
    dtype = common_dtype(*values)
    return [tensor(tracer, value, dtype) for value in values]


def promoted_arrays(tracer: Tracer, *values: Value) -> list[Tensor]:
    """`promoted`, for functions that make an array of each operand first, even of a number."""
    dtype = common_dtype(values)
    return [tensor(tracer, value, dtype) for value in values]


def index_tensor(tracer: Tracer, value: Value) -> Tensor:
    is_empty = isinstance(value, tuple) and not list(leaves(value))
    indices = tensor(tracer, value, I64 if is_empty else None)
    if indices.dtype == BOOL:
        raise CompileError("a bool cannot be an index: for a mask, use lissom.ops.where")
    if indices.dtype.kind == "f":
        raise CompileError(f"indices must be integers, not {describe(value)}")
    return indices if indices.dtype.kind == "i" else indices.astype(I64)


def dtype_of(value: Value) -> DType:
    if isinstance(value, ElementType):
        return value.dtype
    try:
        dtype = np.dtype(value) if isinstance(value, np.dtype | type | str) else None
    except (TypeError, ValueError, SyntaxError):
        dtype = None
    if dtype is None or dtype not in DTYPES:
        given = describe(value) if dtype is None else dtype
        raise CompileError(f"expected a dtype such as lissom.f32, not {given}")
    return dtype


def optional_dtype(value: Value) -> DType | None:
    return None if value is None else dtype_of(value)


def dim_of(tracer: Tracer, value: Value) -> Dim:
    return checked(as_int(tracer, value))


def dims_of(tracer: Tracer, value: Value) -> list[Dim]:
    """A shape or the like: one integer, or a sequence or vector of them."""
    if isinstance(value, tuple):
        return [dim_of(tracer, item) for item in value]
    if isinstance(value, Tensor | np.ndarray) and len(value.shape) == 1:
        return list(read_elements(index_tensor(tracer, value)))
    return [dim_of(tracer, value)]


def fixed(value: Value, name: str) -> int:
    if not isinstance(value, int) or isinstance(value, bool):
        raise CompileError(
            f"{name} must be an int that is known at compile time, not {describe(value)}"
        )
    return value


def flag(value: Value, name: str) -> bool:
    if not isinstance(value, int):
        raise CompileError(f"{name} must be True or False, not {describe(value)}")
    return bool(value)


def axes_of(value: Value) -> list[int]:
    return [fixed(axis, "an axis") for axis in (value if isinstance(value, tuple) else [value])]


def axes_or_all(x: Tensor, value: Value) -> Sequence[int]:
    return range(x.rank) if value is None else axes_of(value)


def along(tracer: Tracer, value: Value, axis: Value) -> tuple[Tensor, int]:
    """A tensor and one of its axes. For the axis None, the tensor is flattened."""
    x = tensor(tracer, value)
    if axis is None:
        return view(x, [x.type.size]), 0
    return x, x.axis(fixed(axis, "the axis"))
