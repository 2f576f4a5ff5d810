"""The values that an expression has while a function is traced.

Beside the classes here, a value is a `Tensor`, a tuple of values, or anything else that is known
at compile time, as itself: a Python number, a string, None, a captured array, a module...
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np

from lissom.compiler import sym
from lissom.compiler.graph import ir
from lissom.compiler.graph.builder import scalar_of
from lissom.compiler.graph.structure import Constant
from lissom.compiler.graph.types import DTYPES
from lissom.compiler.loop.scalar import BOOL, F32, F64, I64, DType
from lissom.compiler.ops import Sizes
from lissom.compiler.sym import Dim, Expr
from lissom.errors import CompileError, UnsupportedError
from lissom.frontend.script import types
from lissom.frontend.script.definitions import FunctionDefinition
from lissom.frontend.script.types import HeapType, ListLiteral, ScriptType
from lissom.frontend.tensors import Tensor, Tracer
from lissom.frontend.tensors.sizes import fit_for_kernel, read_elements
from lissom.frontend.tensors.tensor import constant, emit

Value: TypeAlias = Any

_DEFAULT_FLOAT: ContextVar[DType] = ContextVar("default_float", default=F32)


@dataclass(frozen=True)
class Int:
    """A Python `int`, or with `is_bool` a `bool`, that is not known at compile time.

    It lives in a register of the VM, and overflow is an error. A tensor of int64 wraps around.
    """

    dim: Expr
    is_bool: bool = False
    ir_value: ir.Value | None = field(default=None, compare=False)
    """The IR value that it arrived in. Returning that same value keeps a call a tail call."""


@dataclass(frozen=True, eq=False)
class Float:
    """A Python `float` that is not known at compile time. Its `scalar` is a float64 of rank 0."""

    scalar: Tensor
    rounded_input: str | None = None
    """The name of the public input, if `scalar` is that input in f32: see `Float64Needed`."""


class Float64Needed(Exception):  # noqa: N818
    """A `float` input is used for more than scaling f32 tensors, so tracing must start again.

    Until then it is assumed to arrive as f32, which spares a kernel that would only round it.
    """


@dataclass(frozen=True, eq=False)
class DemotedTensor(Tensor):
    """An f32 tensor that is float64 in NumPy: see `arrays.precision`."""

    wide: Tensor


@dataclass(frozen=True, eq=False)
class HeapObject:
    """An object on the VM's heap: a data value, a string or a closure."""

    type: HeapType
    value: ir.Value


@dataclass(frozen=True, eq=False)
class Closure:
    """A function that is known at compile time, with the variables that it captures."""

    definition: FunctionDefinition
    captured: tuple[Value, ...] = ()


def integer(dim: Dim) -> int | Int:
    return dim if isinstance(dim, int) else Int(dim)


def boolean(condition: Dim) -> bool | Int:
    return bool(condition) if isinstance(condition, int) else Int(condition, is_bool=True)


def from_python(item: object) -> Value:
    """Converts NumPy's scalars, lists and tuples to their form as values."""
    if isinstance(item, np.float64 | np.str_):
        return item.item()
    if isinstance(item, np.generic):
        # A read-only array: it takes part in promotion like an array, but is immutable.
        return np.broadcast_to(item, ())
    is_subclass = isinstance(item, np.ndarray) and type(item) is not np.ndarray
    if is_subclass and isinstance(item, np.ma.MaskedArray | np.matrix):
        raise CompileError(f"a {type(item).__name__} has operators of its own: use a plain array")
    if isinstance(item, list):
        return ListLiteral(map(from_python, item))
    if isinstance(item, tuple):
        return tuple(map(from_python, item))
    return item


def is_numeric(value: Value) -> bool:
    return isinstance(value, Tensor | Int | Float | int | float | np.ndarray)


def is_scalar(value: Value) -> bool:
    """Whether it is a number, or a tensor of rank 0."""
    return is_numeric(value) and not getattr(value, "shape", ())


def is_sequence(value: Value) -> bool:
    """Whether it is a tuple or a list literal, whose length is known."""
    return type(value) in (tuple, ListLiteral)


def is_record(value: Value) -> bool:
    return isinstance(value, HeapObject) and isinstance(value.type, types.Union)


def is_list(value: Value) -> bool:
    """Whether it is a linked list, whose length is only known at run time."""
    return is_record(value) and value.type.is_list


def is_demoted(value: Value) -> bool:
    """Whether it is an array that NumPy has in float64, and that counts as f32 by default."""
    return isinstance(value, DemotedTensor) or (
        isinstance(value, np.ndarray) and value.dtype.newbyteorder("=") == F64
    )


@contextlib.contextmanager
def wide_floats() -> Iterator[None]:
    """Makes float64 the default dtype of floats, as in NumPy, within the block."""
    token = _DEFAULT_FLOAT.set(F64)
    try:
        yield
    finally:
        _DEFAULT_FLOAT.reset(token)


def default_dtype(value: Value) -> DType:
    """The dtype of a numeric value by itself. A float, or an array of float64, is f32."""
    if isinstance(value, Float | float) or is_demoted(value):
        return _DEFAULT_FLOAT.get()
    if isinstance(value, Tensor):
        return value.dtype
    if isinstance(value, np.ndarray):
        native: DType = value.dtype.newbyteorder("=")
        return native
    if isinstance(value, bool) or (isinstance(value, Int) and value.is_bool):
        return BOOL
    return I64


def as_tensor(tracer: Tracer, value: Value, dtype: DType | None = None) -> Tensor:
    """A numeric value as a tensor, converted to `dtype` if one is given."""
    if not is_numeric(value):
        raise CompileError(f"expected a tensor or a number, not {describe(value)}")
    dtype = default_dtype(value) if dtype is None else dtype
    if isinstance(value, DemotedTensor):
        return Tensor(tracer, value.value) if dtype == F32 else value.wide.astype(dtype)
    if isinstance(value, Tensor):
        return value.astype(dtype)
    if isinstance(value, Float):
        if value.rounded_input is not None and dtype != F32:
            raise Float64Needed(value.rounded_input)
        return value.scalar.astype(dtype)
    if isinstance(value, Int):
        element = fit_for_kernel(tracer, value.dim)
        return emit(tracer, Sizes((element,), (), default_dtype(value))).astype(dtype)
    if isinstance(value, np.ndarray):
        if default_dtype(value) not in DTYPES:
            raise UnsupportedError(f"arrays of {value.dtype} are not supported")
        # Converting by a folded cast keeps one constant, however often the array is used.
        native = value if value.dtype.isnative else value.astype(value.dtype.newbyteorder("="))
        return constant(tracer, native).astype(dtype)
    try:
        if dtype.kind in "iu" and not isinstance(value, np.generic):
            limits = np.iinfo(dtype)
            if not limits.min <= int(value) <= limits.max:
                raise OverflowError  # NumPy 1 would wrap it around.
        with np.errstate(all="ignore"):
            return constant(tracer, np.array(value, dtype))
    except (OverflowError, ValueError):
        raise CompileError(f"{value} does not fit in {dtype}") from None


def as_int(tracer: Tracer, value: Value) -> Dim:
    """An integer, or an integer tensor of rank 0, as a size expression."""
    if isinstance(value, Int):
        return value.dim
    if isinstance(value, int):
        return int(value)
    if isinstance(value, Tensor | np.ndarray) and not value.shape and value.dtype.kind in "biu":
        return read_elements(as_tensor(tracer, value))[0]
    raise CompileError(f"expected an integer, not {describe(value)}")


def truth(tracer: Tracer, value: Value) -> Dim:
    """The condition, 0 or 1, that a number or a tensor of one element is not zero."""
    if isinstance(value, Int):
        return value.dim if value.is_bool else 1 - sym.equal(value.dim, 0)
    if isinstance(value, Tensor | Float | np.ndarray):
        tensor = as_tensor(tracer, value, BOOL)
        if tensor.type.size != 1:
            raise CompileError(f"the truth of {describe(value)} is ambiguous: use .any() or .all()")
        return read_elements(tensor)[0]
    if value is None or isinstance(value, int | float | str) or is_sequence(value):
        return int(bool(value))
    raise CompileError(f"{describe(value)} is neither true nor false")


def type_of(value: Value) -> ScriptType:
    match value:
        case DemotedTensor(rank=0):
            # A scalar costs nothing to keep in float64.
            number = scalar_of(value.wide.value)
            return types.FLOAT if number is None else types.Known(number)
        case Float():
            return types.Real(value.rounded_input)
        case Tensor():
            op = value.value.op
            return types.ConstantTensor(op.data) if isinstance(op, Constant) else value.type
        case Int():
            return types.Integer(value.dim, value.is_bool)
        case HeapObject():
            return value.type
        case Closure():
            return types.KnownFunction(value.definition, tuple(map(type_of, value.captured)))
        case tuple():
            return types.Tuple(tuple(map(type_of, value)), type(value))
    return types.NEVER if value is types.NEVER else types.Known(value)


def describe(value: Value) -> str:
    """A value's type, for a message."""
    if isinstance(value, tuple):
        listed = ", ".join(map(describe, value))
        return f"[{listed}]" if isinstance(value, ListLiteral) else f"({listed})"
    return str(value.type if isinstance(value, Tensor) else type_of(value))
