"""The base classes of operators: what the rest of the compiler may ask of one."""

from __future__ import annotations

import dataclasses
import enum
import functools
import operator
import re
from abc import abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, ClassVar, TypeVar

from lissom.compiler.graph.types import Array, TensorType, Type
from lissom.compiler.loop.builder import LoopBuilder, MutableArray
from lissom.compiler.loop.stage import Element, StageBuilder, Traversal
from lissom.compiler.sym import Dim, Expr, Shape, Symbol
from lissom.errors import CompileError

T = TypeVar("T")

_WORD_BOUNDARY = re.compile(r"(?<=[a-z])(?=[A-Z])")


@dataclass(frozen=True)
class Op:
    """An operator with its attributes, which are its dataclass fields and may hold symbols.

    It is no `ABC`, since that makes `isinstance` several times slower.
    """

    has_effect: ClassVar[bool] = False
    """Whether it must run even if nothing uses its results, since it may end the run."""

    @property
    def name(self) -> str:
        return operator_name(type(self))

    @property
    def binds(self) -> tuple[Symbol, ...]:
        """The symbols that get their values when this operator runs."""
        return ()

    @abstractmethod
    def result_types(self, *inputs: Type) -> tuple[Type, ...]:
        """The type rule. Raises `CompileError` for inputs that the operator cannot take."""

    def undo(self, *inputs: Type) -> Op | None:
        """The inverse of an operator that only rearranges its one input, or else None."""
        return None

    def expect(self, condition: bool, problem: str) -> None:
        if not condition:
            raise CompileError(f"{self.name}: {problem}")


@dataclass(frozen=True)
class BindingOp(Op):
    """An operator that has no results, and only gives `symbol` its value."""

    symbol: Symbol

    @property
    def binds(self) -> tuple[Symbol, ...]:
        return (self.symbol,)


def operator_name(kind: type[Op]) -> str:
    return _WORD_BOUNDARY.sub("_", kind.__name__).lower()


class Access(enum.Enum):
    """How an operator's result depends on its inputs, which decides how it is fused."""

    VIEW = enum.auto()
    """An element is an element of the input, so repeating the operator costs nothing."""
    POINTWISE = enum.auto()
    """An element depends on the inputs' elements at the same index."""
    INDEXED = enum.auto()
    """An element is a constant or an element of the input, none of which is read twice."""
    GATHER = enum.auto()
    """An element is the element of the first input that the second one points to."""
    PIECEWISE = enum.auto()
    """Each input fills a part of the result."""
    REDUCTION = enum.auto()
    """An element combines many, and no input element is read twice."""
    WINDOW = enum.auto()
    """An element combines its neighbourhood."""
    CONTRACTION = enum.auto()
    """An element is a sum of products, and input elements are read many times."""
    SEQUENTIAL = enum.auto()
    """Earlier elements, or data, decide what is read and written."""


@dataclass(frozen=True)
class PureOp(Op):
    """A function from tensors to one tensor."""

    def result_types(self, *inputs: Type) -> tuple[Type, ...]:
        return (_inferred(self, inputs),)

    def may_fail(self, *inputs: TensorType) -> bool:
        """Whether some data, such as an index out of range, makes it raise an error."""
        return False

    # Subclasses have their own parameter lists, so only the results are typed here.
    @abstractmethod
    def infer(self, *inputs: Any, **_: Any) -> TensorType:
        """The result's type, from the inputs' `TensorType`s."""

    @abstractmethod
    def evaluate(self, *inputs: Any, **_: Any) -> Array:
        """The NumPy reference, from arrays. The attributes hold no symbols by then."""


@functools.lru_cache(maxsize=1 << 12)
def _inferred(op: PureOp, inputs: tuple[Type, ...]) -> TensorType:
    op.expect(all(isinstance(x, TensorType) for x in inputs), "takes only tensors")
    return op.infer(*inputs)


@dataclass(frozen=True)
class TensorOp(PureOp):
    """A `PureOp` that kernels can compute. Passes replace the others."""

    access: ClassVar[Access]

    def define(self, kernel: StageBuilder, *inputs: Any, **_: Any) -> Element:
        """A formula for the result's element at an index, from the inputs' `Operand`s.

        Operators that can only end a kernel, which are the piecewise and sequential, have none.
        """
        raise AssertionError(f"{self.name} has no formula for one element")

    def reads_sparsely(self, position: int) -> bool:
        """Whether a run usually reads little of that input, so that its pages can stay on disk."""
        return self.access is Access.GATHER and position == 0

    def traversal(self, shape: Shape) -> Traversal:
        """The order in which a kernel around this operator produces its result, of `shape`."""
        return Traversal(shape)


@dataclass(frozen=True)
class SequentialOp(TensorOp):
    """An operator with loops of its own, into which only views are fused."""

    access = Access.SEQUENTIAL

    @abstractmethod
    def write(self, builder: LoopBuilder, result: MutableArray, *inputs: Any, **_: Any) -> None:
        """Builds the loops that fill `result`, which is not empty, from the input `Operand`s."""


def map_dims(item: T, change: Callable[[Expr], Dim]) -> T:
    """An operator, a type or a tuple of them, with each symbolic expression in it changed."""
    result: Any = item
    kind: Any = type(item)
    if isinstance(item, Expr):
        result = change(item)
    elif isinstance(item, tuple):
        parts = [part if type(part) is int else map_dims(part, change) for part in item]
        if any(map(operator.is_not, parts, item)):
            result = tuple(parts)
    elif names := _field_names(kind):
        old = tuple([getattr(item, name) for name in names])
        if (new := map_dims(old, change)) is not old:
            result = dataclasses.replace(result, **dict(zip(names, new, strict=True)))
    return result  # type: ignore[no-any-return]


def symbols_in(item: object) -> list[Symbol]:
    """The symbols in an operator, a type or a tuple of them, in order of first appearance."""
    found: dict[Symbol, None] = {}
    _gather_symbols((item,), found)
    return list(found)


def _gather_symbols(items: Iterable[object], found: dict[Symbol, None]) -> None:
    for item in items:
        kind: Any = type(item)
        if kind is int:
            continue
        if isinstance(item, tuple):
            _gather_symbols(item, found)
        elif isinstance(item, Symbol):
            found[item] = None
        elif isinstance(item, Expr):
            found.update(dict.fromkeys(sorted(item.symbols, key=str)))
        elif names := _field_names(kind):
            _gather_symbols([getattr(item, name) for name in names], found)


@functools.cache
def _field_names(kind: Any) -> list[str]:
    fields = dataclasses.fields(kind) if dataclasses.is_dataclass(kind) else ()
    return [field.name for field in fields]
