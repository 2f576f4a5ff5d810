"""What a traced program holds beside tensors: sequences, optionals, and tensors of several ranks.

Each is a Python object for what is known at compile time, around the graph values for the rest.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from lissom.compiler import sym
from lissom.compiler.graph.control import Construct, Unpack
from lissom.compiler.graph.ir import Value
from lissom.compiler.graph.op import symbols_in
from lissom.compiler.graph.types import TensorType
from lissom.compiler.loop.scalar import DType
from lissom.compiler.sym import Dim, Symbol
from lissom.errors import CompileError, UnsupportedError
from lissom.frontend.diagnostics import ShapeError
from lissom.frontend.tensors import trees
from lissom.frontend.tensors.tensor import Tensor
from lissom.frontend.tensors.tracer import Tracer

PartialShape: TypeAlias = tuple[Dim | None, ...]
"""A shape in which None is any size."""


@dataclass(frozen=True)
class TensorInfo:
    """What is known of some tensors: a partial shape for each rank that they may have, in order."""

    dtype: DType
    shapes: tuple[PartialShape, ...] = ()

    def __or__(self, other: TensorInfo) -> TensorInfo:
        if self.dtype != other.dtype:
            raise CompileError(f"a value cannot be of both {self.dtype} and {other.dtype}")
        by_rank = {len(partial): partial for partial in self.shapes}
        for partial in other.shapes:
            known = by_rank.get(len(partial), partial)
            pairs = zip(known, partial, strict=True)
            by_rank[len(partial)] = tuple(a if a == b else None for a, b in pairs)
        return TensorInfo(self.dtype, tuple(by_rank[rank] for rank in sorted(by_rank)))

    def without(self, symbols: Collection[Symbol]) -> TensorInfo:
        """Forgets the sizes that depend on `symbols`, which are about to leave scope."""

        def kept(dim: Dim | None) -> Dim | None:
            return dim if dim is not None and sym.symbols(dim).isdisjoint(symbols) else None

        return TensorInfo(self.dtype, tuple(tuple(map(kept, partial)) for partial in self.shapes))


@dataclass(frozen=True)
class Boxed:
    """A tensor in a record, whose tag is its rank."""

    box: Value
    element: TensorInfo


@dataclass(frozen=True)
class StaticList:
    """A sequence that exists only at compile time."""

    dtype: DType
    tensors: tuple[Tensor | Boxed, ...]

    @property
    def length(self) -> int:
        return len(self.tensors)

    @property
    def element(self) -> TensorInfo:
        element = TensorInfo(self.dtype)
        for x in self.tensors:
            element |= element_of(x)
        return element


@dataclass(frozen=True)
class LazyList:
    """A sequence whose tensors are only made where they are used, such as the slices of one."""

    length: Dim
    element: TensorInfo
    at: Callable[[Dim], Tensor]


@dataclass(frozen=True)
class RuntimeList:
    """A sequence that is an array of boxes at run time."""

    length: Dim
    element: TensorInfo
    tree: Value


TensorSequence: TypeAlias = StaticList | LazyList | RuntimeList


@dataclass(frozen=True)
class Maybe:
    """An optional that may be empty. One that is known not to be is just its content."""

    present: Dim
    content: Boxed | RuntimeList

    @property
    def element(self) -> TensorInfo:
        return self.content.element


Item: TypeAlias = Tensor | Boxed | TensorSequence | Maybe


def element_of(item: Item) -> TensorInfo:
    return TensorInfo(item.dtype, (item.shape,)) if isinstance(item, Tensor) else item.element


def is_sequence(item: Item) -> bool:
    return isinstance(item.content if isinstance(item, Maybe) else item, TensorSequence)


def absent(tracer: Tracer, dtype: DType, *, sequence: bool) -> Maybe:
    empty, element = trees.nothing(tracer), TensorInfo(dtype)
    return Maybe(0, RuntimeList(0, element, empty) if sequence else Boxed(empty, element))


def content(tracer: Tracer, item: Item) -> Tensor | Boxed | TensorSequence:
    """What an optional is required to hold. Anything else is its own content."""
    if not isinstance(item, Maybe):
        return item
    tracer.require(item.present, "the optional is empty")
    return opened(tracer, item.content) if isinstance(item.content, Boxed) else item.content


def box(x: Tensor | Boxed) -> Value:
    return x.box if isinstance(x, Boxed) else x.tracer.builder.emit(Construct(x.rank), x.value)


def opened(tracer: Tracer, x: Boxed) -> Tensor | Boxed:
    """The tensor itself, if it can only have one rank."""
    if not x.element.shapes:
        raise ShapeError("no tensor can be there")
    [partial, *others] = x.element.shapes
    return x if others else unpack(tracer, x.box, x.element.dtype, partial)


def unpack(tracer: Tracer, record: Value, dtype: DType, partial: PartialShape) -> Tensor:
    """The tensor in a box, which is known to have this `partial` shape."""
    shape = tuple(Symbol(tracer.fresh_name()) if dim is None else dim for dim in partial)
    fresh = symbols_in(tuple(dim for dim, old in zip(shape, partial, strict=True) if old is None))
    op = Unpack((TensorType(dtype, shape),), tuple(fresh))
    return Tensor(tracer, tracer.builder.emit(op, record))


def stored(tracer: Tracer, sequence: TensorSequence) -> RuntimeList:
    if isinstance(sequence, RuntimeList):
        return sequence
    tree = trees.nothing(tracer)
    if isinstance(sequence, LazyList):
        at = sequence.at
        tree = trees.extend(tracer, tree, 0, sequence.length, lambda index: box(at(index)))
    else:
        for index, x in enumerate(sequence.tensors):
            tree = trees.append(tracer, tree, index, box(x))
    return RuntimeList(sequence.length, sequence.element, tree)


def only_tensors(items: Sequence[Item], subject: str) -> list[Tensor]:
    """`items`, which messages call `subject`, where nothing else can be."""
    for item in items:
        if isinstance(item, Boxed):
            ranks = " or ".join(str(len(partial)) for partial in item.element.shapes)
            raise UnsupportedError(f"{subject} has rank {ranks}, which is not supported there")
        if not isinstance(item, Tensor):
            raise CompileError(f"{subject} must be a tensor, not a sequence or an optional")
    return [item for item in items if isinstance(item, Tensor)]
