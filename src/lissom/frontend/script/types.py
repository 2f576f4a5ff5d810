"""The types of the language: all that is known about a value before the program runs.

A *stored* type describes a field of a record, or an argument or result of a closure. It has no
constants and no symbolic sizes, only fixed sizes and `ANY`.
"""

from __future__ import annotations

import dataclasses
import typing
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from lissom import prelude
from lissom.compiler.graph.structure import Data
from lissom.compiler.graph.types import OBJECT, IntType, TensorType, Type
from lissom.compiler.loop.scalar import BOOL, F32, F64, I64
from lissom.compiler.sym import Dim, Symbol
from lissom.frontend.script.definitions import DataDefinition, FunctionDefinition

ANY = Symbol("?")
"""A size of which nothing is known, not even that it equals another `ANY`."""


class ListLiteral(tuple[Any, ...]):
    """`[a, b]`: like a tuple, until it is needed as a `List`."""

    __slots__ = ()


class _Unassigned:
    def __repr__(self) -> str:
        return "nothing"


UNASSIGNED = _Unassigned()


@dataclass(frozen=True)
class Integer:
    dim: Dim
    is_bool: bool = False

    def __str__(self) -> str:
        return "bool" if self.is_bool else "int"


INT = Integer(Symbol("?", None, None))
BOOLEAN = Integer(Symbol("?", 0, 1), is_bool=True)


@dataclass(frozen=True)
class Real:
    """The type of a `Float`."""

    rounded_input: str | None = None

    def __str__(self) -> str:
        return "float"


FLOAT = Real()


def is_any(dim: Dim) -> bool:
    return isinstance(dim, Symbol) and dim.name == "?"


@dataclass(frozen=True)
class Known:
    """A singleton type: the value is known at compile time, and need not exist at run time."""

    value: Any = dataclasses.field(compare=False)
    key: object = dataclasses.field(init=False, repr=False)

    def __post_init__(self) -> None:
        value = self.value
        is_scalar = isinstance(value, np.ndarray) and value.ndim == 0
        key = repr((value, value.dtype, value.tobytes())) if is_scalar else id(value)
        object.__setattr__(
            self, "key", repr(value) if isinstance(value, int | float | str) else key
        )

    def __str__(self) -> str:
        value = self.value
        if isinstance(value, np.ndarray):
            return f"an array of {value.dtype}{list(value.shape)}"
        if value is None or value is UNASSIGNED:
            return repr(value)
        return value.__name__ if isinstance(value, type) else type(value).__name__


NONE = Known(None)


@dataclass(frozen=True)
class ConstantTensor:
    """A constant tensor. It stays a constant across loops and calls, so weights can be packed."""

    data: Data

    def __str__(self) -> str:
        return str(self.data.type)


@dataclass(frozen=True)
class Tuple:
    items: tuple[ScriptType, ...]
    container: type[tuple[Any, ...]] = tuple

    def __str__(self) -> str:
        listed = ", ".join(map(str, self.items))
        return f"[{listed}]" if self.container is ListLiteral else f"({listed})"


@dataclass(frozen=True)
class KnownFunction:
    """One function, with the types of what it captures. A call of it is direct, or inlined."""

    definition: FunctionDefinition
    items: tuple[ScriptType, ...]

    def __str__(self) -> str:
        return f"the function {self.definition.name}"


@dataclass(frozen=True)
class DataVariant:
    definition: DataDefinition
    arguments: tuple[ScriptType, ...] = ()

    def __str__(self) -> str:
        listed = ", ".join(map(str, self.arguments))
        return self.definition.name + (f"[{listed}]" if listed else "")


@dataclass(frozen=True)
class Union:
    """A record of one of some data types. Tracing narrows it to those that can occur."""

    variants: frozenset[DataVariant]

    @property
    def is_list(self) -> bool:
        return all(v.definition.python in (prelude.Cons, prelude.Nil) for v in self.variants)

    def __str__(self) -> str:
        return " | ".join(sorted(map(str, self.variants)))


@dataclass(frozen=True)
class FunctionType:
    """Any closure that takes and gives these stored types."""

    parameters: tuple[ScriptType, ...]
    result: ScriptType

    def __str__(self) -> str:
        return f"Callable[[{', '.join(map(str, self.parameters))}], {self.result}]"


@dataclass(frozen=True)
class UntypedClosures:
    """One of several closures without annotations. Their first call decides their signature."""

    definitions: frozenset[FunctionDefinition]

    def __str__(self) -> str:
        return "a function"


@dataclass(frozen=True)
class String:
    def __str__(self) -> str:
        return "str"


@dataclass(frozen=True)
class Never:
    """The bottom type: that of code that does not return, and of the elements of `[]`."""

    def __str__(self) -> str:
        return "nothing"


NEVER = Never()


@dataclass(frozen=True)
class TypeVariable:
    """A type parameter, in an annotation."""

    parameter: typing.TypeVar

    def __str__(self) -> str:
        return self.parameter.__name__


HeapType: TypeAlias = Union | FunctionType | UntypedClosures | String
ScriptType: TypeAlias = (
    TensorType
    | Integer
    | Real
    | Known
    | ConstantTensor
    | Tuple
    | KnownFunction
    | HeapType
    | Never
    | TypeVariable
)


def ir_types(type_: ScriptType) -> tuple[Type, ...]:
    """The types of the IR values that a value takes when it is passed unboxed."""
    if isinstance(type_, Tuple | KnownFunction):
        return tuple(leaf for item in type_.items for leaf in ir_types(item))
    if isinstance(type_, Known | ConstantTensor | Never):
        return ()
    return (IntType(type_.dim) if isinstance(type_, Integer) else boxed_type(type_),)


def boxed_type(type_: ScriptType) -> Type:
    """The type of the one IR value that a value takes in a record, or as a public input."""
    if isinstance(type_, Integer):
        return TensorType(BOOL if type_.is_bool else I64, ())
    if isinstance(type_, Real):
        return TensorType(F64 if type_.rounded_input is None else F32, ())
    if isinstance(type_, String):
        return TensorType(np.dtype(np.uint8), (ANY,))
    return type_ if isinstance(type_, TensorType) else OBJECT


def map_leaves(type_: ScriptType, change: Callable[[ScriptType], ScriptType]) -> ScriptType:
    if isinstance(type_, Tuple | KnownFunction):
        return dataclasses.replace(type_, items=tuple(map_leaves(x, change) for x in type_.items))
    return change(type_)


def map_dims(type_: ScriptType, change: Callable[[Dim], Dim]) -> ScriptType:
    def visit(leaf: ScriptType) -> ScriptType:
        if isinstance(leaf, TensorType):
            return leaf.with_shape(tuple(map(change, leaf.shape)))
        return Integer(change(leaf.dim), leaf.is_bool) if isinstance(leaf, Integer) else leaf

    return map_leaves(type_, visit)


def parts(type_: ScriptType) -> Iterator[ScriptType]:
    """`type_`, and every type that is written inside it."""
    yield type_
    inner: tuple[ScriptType, ...] = ()
    match type_:
        case Tuple():
            inner = type_.items
        case Union():
            inner = tuple(argument for variant in type_.variants for argument in variant.arguments)
        case FunctionType():
            inner = (*type_.parameters, type_.result)
    for item in inner:
        yield from parts(item)


def is_generic(type_: ScriptType) -> bool:
    return any(isinstance(part, TypeVariable) for part in parts(type_))


def has_floats(type_: ScriptType) -> bool:
    return FLOAT in parts(type_)


def map_stored(type_: ScriptType, change: Callable[[ScriptType], ScriptType]) -> ScriptType:
    """Like `map_leaves`, but it also goes into the type arguments of data types."""

    def visit(leaf: ScriptType) -> ScriptType:
        if not isinstance(leaf, Union):
            return change(leaf)
        variants = (
            DataVariant(variant.definition, tuple(map_stored(x, change) for x in variant.arguments))
            for variant in leaf.variants
        )
        return Union(frozenset(variants))

    return map_leaves(type_, visit)


def without_sizes(type_: ScriptType) -> ScriptType:
    """Makes an annotation a stored type, by replacing its named sizes with `ANY`."""
    return map_dims(type_, lambda dim: dim if isinstance(dim, int) or is_any(dim) else ANY)
