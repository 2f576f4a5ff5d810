"""The types of the language: all that is known about a value before the program runs.

A *stored* type describes what lies in a record, or crosses a call of a closure. It knows no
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
from lissom.frontend.script.definitions import DataDefinition, Definition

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
    """The type of just one value, which therefore need not exist at run time."""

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
class Folded:
    """A constant tensor. Keeping it one across loops and calls lets weights be packed."""

    data: Data

    def __str__(self) -> str:
        return str(self.data.type)


@dataclass(frozen=True)
class Tuple:
    items: tuple[Kind, ...]
    container: type[tuple[Any, ...]] = tuple

    def __str__(self) -> str:
        listed = ", ".join(map(str, self.items))
        return f"[{listed}]" if self.container is ListLiteral else f"({listed})"


@dataclass(frozen=True)
class Function:
    """One function, with the types of what it captures. A call of it is direct, or inlined."""

    definition: Definition
    items: tuple[Kind, ...]

    def __str__(self) -> str:
        return f"the function {self.definition.name}"


@dataclass(frozen=True)
class Variant:
    definition: DataDefinition
    arguments: tuple[Kind, ...] = ()

    def __str__(self) -> str:
        listed = ", ".join(map(str, self.arguments))
        return self.definition.name + (f"[{listed}]" if listed else "")


@dataclass(frozen=True)
class Union:
    """A record of one of some data types. Tracing narrows it to those that can occur."""

    variants: frozenset[Variant]

    @property
    def is_list(self) -> bool:
        return all(v.definition.python in (prelude.Cons, prelude.Nil) for v in self.variants)

    def __str__(self) -> str:
        return " | ".join(sorted(map(str, self.variants)))


@dataclass(frozen=True)
class Signature:
    """Any closure that takes and gives these stored types."""

    parameters: tuple[Kind, ...]
    result: Kind

    def __str__(self) -> str:
        return f"Callable[[{', '.join(map(str, self.parameters))}], {self.result}]"


@dataclass(frozen=True)
class Undecided:
    """One of some closures that lack annotations. Their first call decides their signature."""

    definitions: frozenset[Definition]

    def __str__(self) -> str:
        return "a function"


@dataclass(frozen=True)
class String:
    def __str__(self) -> str:
        return "str"


@dataclass(frozen=True)
class Never:
    """The type of no value: of code that does not return, and of the elements of `[]`."""

    def __str__(self) -> str:
        return "nothing"


NEVER = Never()


@dataclass(frozen=True)
class Variable:
    """A type parameter, in an annotation."""

    parameter: typing.TypeVar

    def __str__(self) -> str:
        return self.parameter.__name__


ObjectKind: TypeAlias = Union | Signature | Undecided | String
Kind: TypeAlias = (
    TensorType | Integer | Real | Known | Folded | Tuple | Function | ObjectKind | Never | Variable
)


def ir_types(kind: Kind) -> tuple[Type, ...]:
    """The types of the IR values that a value takes when it is passed unboxed."""
    if isinstance(kind, Tuple | Function):
        return tuple(leaf for item in kind.items for leaf in ir_types(item))
    if isinstance(kind, Known | Folded | Never):
        return ()
    return (IntType(kind.dim) if isinstance(kind, Integer) else boxed_type(kind),)


def boxed_type(kind: Kind) -> Type:
    """The type of the one IR value that a value takes in a record, or as a public input."""
    if isinstance(kind, Integer):
        return TensorType(BOOL if kind.is_bool else I64, ())
    if isinstance(kind, Real):
        return TensorType(F64 if kind.rounded_input is None else F32, ())
    if isinstance(kind, String):
        return TensorType(np.dtype(np.uint8), (ANY,))
    return kind if isinstance(kind, TensorType) else OBJECT


def map_leaves(kind: Kind, change: Callable[[Kind], Kind]) -> Kind:
    if isinstance(kind, Tuple | Function):
        return dataclasses.replace(kind, items=tuple(map_leaves(x, change) for x in kind.items))
    return change(kind)


def map_dims(kind: Kind, change: Callable[[Dim], Dim]) -> Kind:
    def visit(leaf: Kind) -> Kind:
        if isinstance(leaf, TensorType):
            return leaf.with_shape(tuple(map(change, leaf.shape)))
        return Integer(change(leaf.dim), leaf.is_bool) if isinstance(leaf, Integer) else leaf

    return map_leaves(kind, visit)


def parts(kind: Kind) -> Iterator[Kind]:
    """`kind`, and every type that is written inside it."""
    yield kind
    inner: tuple[Kind, ...] = ()
    match kind:
        case Tuple():
            inner = kind.items
        case Union():
            inner = tuple(argument for variant in kind.variants for argument in variant.arguments)
        case Signature():
            inner = (*kind.parameters, kind.result)
    for item in inner:
        yield from parts(item)


def is_generic(kind: Kind) -> bool:
    return any(isinstance(part, Variable) for part in parts(kind))


def has_floats(kind: Kind) -> bool:
    return FLOAT in parts(kind)


def map_stored(kind: Kind, change: Callable[[Kind], Kind]) -> Kind:
    """Like `map_leaves`, but it also goes into the type arguments of data types."""

    def visit(leaf: Kind) -> Kind:
        if not isinstance(leaf, Union):
            return change(leaf)
        variants = (
            Variant(variant.definition, tuple(map_stored(x, change) for x in variant.arguments))
            for variant in leaf.variants
        )
        return Union(frozenset(variants))

    return map_leaves(kind, visit)


def without_sizes(kind: Kind) -> Kind:
    """An annotation as a stored type."""
    return map_dims(kind, lambda dim: dim if isinstance(dim, int) or is_any(dim) else ANY)
