"""What tracing found out about each expression, over all the times that it was traced."""

from __future__ import annotations

import ast
import enum
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from lissom import ops, prelude
from lissom.frontend.script.definitions import DataDefinition, FunctionDefinition
from lissom.frontend.script.types import ListLiteral
from lissom.frontend.script.values import Closure, HeapObject, Value, is_list, is_numeric
from lissom.frontend.tensors import Tensor


class Category(enum.Enum):
    """What kind of memory a value has in Python."""

    IMMUTABLE = enum.auto()
    SCALAR = enum.auto()
    """Of rank 0. It is usually one of NumPy's immutable scalars, but may be an array."""
    VECTOR = enum.auto()
    MATRIX = enum.auto()
    """Of rank 2 or more, so that its items are views."""
    LIST = enum.auto()
    CONTAINER = enum.auto()
    """A tuple, a record or a closure: it cannot change, but what it holds can."""


ARRAYS = frozenset([Category.SCALAR, Category.VECTOR, Category.MATRIX])


class Provenance(enum.Enum):
    """Where the memory of a call's, a subscript's or an attribute's value comes from."""

    COMPUTED = enum.auto()
    CREATED = enum.auto()
    """New, and an array even at rank 0."""
    COPY = enum.auto()
    """New, and at rank 0 an array if its operand is one."""
    PAIR = enum.auto()
    """Two new arrays."""
    VIEW = enum.auto()
    ELEMENTS = enum.auto()
    """A new container of the operands' elements."""
    ZIP = enum.auto()
    ENUMERATE = enum.auto()
    RECORD = enum.auto()
    CELL = enum.auto()
    """A `Cons`."""
    OPERANDS = enum.auto()
    """Anything that the operands are or hold."""
    START = enum.auto()
    """New, or the last operand itself, as in `sum([], start)`."""
    CAPTURED = enum.auto()
    ANY_CLOSURE = enum.auto()


@dataclass(frozen=True)
class ItemAt:
    """An item of a container, at a position if that is known."""

    position: int | None


@dataclass(frozen=True)
class DisjointViews:
    """Views that do not overlap."""

    count: int


@dataclass
class Observation:
    categories: set[Category] = field(default_factory=set)
    provenances: dict[Provenance | ItemAt | DisjointViews | FunctionDefinition, None] = field(
        default_factory=dict
    )
    """An ordered set."""


_VIEWS = (
    *(ops.reshape, ops.ravel, ops.transpose, ops.swapaxes, ops.moveaxis, ops.expand_dims),
    *(ops.squeeze, ops.broadcast_to, ops.flip, ops.asarray, np.asarray),
    *("reshape", "ravel", "transpose", "swapaxes", "squeeze"),
)
_CREATORS = (
    *(ops.array, ops.zeros, ops.ones, ops.full, ops.zeros_like, ops.ones_like, ops.full_like),
    *(np.array, np.zeros, np.ones, np.full, np.copy, ops.where, ops.tile, ops.pad),
)
_PROVENANCES: dict[object, Provenance] = {
    **dict.fromkeys(_VIEWS, Provenance.VIEW),
    **dict.fromkeys(_CREATORS, Provenance.CREATED),
    **dict.fromkeys((ops.top_k, divmod), Provenance.PAIR),
    **dict.fromkeys((list, tuple, reversed), Provenance.ELEMENTS),
    **dict.fromkeys((min, max, ops.on_device, ops.split), Provenance.OPERANDS),
    **dict.fromkeys((ops.astype, "astype", "copy"), Provenance.COPY),
    zip: Provenance.ZIP,
    enumerate: Provenance.ENUMERATE,
}
"""By function, or by the name of a method."""


class Observations:
    def __init__(self) -> None:
        self.of: dict[ast.AST, Observation] = defaultdict(Observation)
        self.in_place: dict[ast.AugAssign, bool] = {}
        """The updates whose target may be mutable, and whether each changes a scalar's type."""

    def value(self, node: ast.AST, value: Value) -> None:
        self.of[node].categories.add(category(value))

    def provenance(
        self, node: ast.AST, provenance: Provenance | ItemAt | DisjointViews | FunctionDefinition
    ) -> None:
        self.of[node].provenances[provenance] = None

    def call(self, node: ast.Call, callee: Value, args: Sequence[Value]) -> None:
        """`callee` is a function, a data type's definition, or a method's name."""
        provenance: Provenance | DisjointViews | FunctionDefinition
        if isinstance(callee, Closure | HeapObject):
            provenance = (
                callee.definition if isinstance(callee, Closure) else Provenance.ANY_CLOSURE
            )
        elif isinstance(callee, DataDefinition):
            provenance = Provenance.CELL if callee.python is prelude.Cons else Provenance.RECORD
        elif callee is ops.split and len(node.args) > 1 and isinstance(args[1], int):
            provenance = DisjointViews(args[1])
        elif callee is sum and len(node.args) + len(node.keywords) > 1:
            provenance = Provenance.START
        elif (callee is ops.round or callee == "round") and args and _is_integer_array(args[0]):
            provenance = Provenance.VIEW  # Some versions of NumPy return the array itself.
        elif isinstance(callee, type) and issubclass(callee, np.generic):
            provenance = (
                Provenance.VIEW if args and getattr(args[0], "shape", ()) else Provenance.COMPUTED
            )
        else:
            provenance = _PROVENANCES.get(callee, Provenance.COMPUTED)
        self.provenance(node, provenance)

    def attribute(self, node: ast.Attribute, owner: Value) -> None:
        if is_numeric(owner):
            self.provenance(
                node, Provenance.VIEW if node.attr in ("T", "mT") else Provenance.COMPUTED
            )
        elif category(owner) is Category.CONTAINER and isinstance(owner, HeapObject):
            for variant in getattr(owner.type, "variants", ()):
                if node.attr in (names := list(variant.definition.fields)):
                    self.provenance(node, ItemAt(names.index(node.attr)))
        else:
            self.provenance(
                node, Provenance.OPERANDS if isinstance(owner, HeapObject) else Provenance.CAPTURED
            )

    def subscript(self, node: ast.Subscript, owner: Value, key: Value, result: Value) -> None:
        if is_numeric(owner):
            indices = key if type(key) is tuple else (key,)
            is_copy = any(isinstance(x, tuple) or getattr(x, "shape", ()) for x in indices)
            is_element = not result.shape and not any(x is Ellipsis for x in indices)
            self.provenance(node, Provenance.COMPUTED if is_copy or is_element else Provenance.VIEW)
        elif isinstance(owner, dict):
            self.provenance(node, Provenance.CAPTURED)
        elif isinstance(key, slice):
            self.provenance(node, Provenance.ELEMENTS)
        else:
            self.provenance(node, ItemAt(key if isinstance(key, int) else None))


def category(value: Value) -> Category:
    if isinstance(value, Tensor | np.ndarray):
        if value.shape:
            return Category.VECTOR if len(value.shape) == 1 else Category.MATRIX
        is_frozen = isinstance(value, np.ndarray) and not value.flags.writeable
        return Category.IMMUTABLE if is_frozen else Category.SCALAR
    if isinstance(value, ListLiteral) or is_list(value):
        return Category.LIST
    is_container = isinstance(value, tuple | HeapObject | Closure)
    return Category.CONTAINER if is_container else Category.IMMUTABLE


def _is_integer_array(value: Value) -> bool:
    return isinstance(value, Tensor | np.ndarray) and value.dtype.kind != "f"
