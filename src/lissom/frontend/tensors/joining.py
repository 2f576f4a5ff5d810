"""Joins of control flow: the sizes that hold after a branch, or on every iteration of a loop.

The importers (`control`, `loops`) and the language (`frontend.script`) both build on this.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Hashable, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

from lissom.compiler import sym
from lissom.compiler.graph.builder import Builder
from lissom.compiler.graph.ir import Block, Value
from lissom.compiler.graph.types import IntType, TensorType, Type
from lissom.compiler.sym import Dim, Symbol
from lissom.frontend.tensors.tracer import Tracer

T = TypeVar("T")
Bounds = tuple[int | None, int | None]
SIZE_BOUNDS = (0, sym.MAX_SIZE)


@dataclass
class SizeJoiner:
    """Keeps the sizes that two paths agree on, and gives a symbol to each pair that differs.

    Equal pairs share their symbol, so `[n, n]` joined with `[m, m]` is still square.
    """

    new_name: Callable[[int], str]
    """Names a symbol, given the number of symbols so far."""
    in_scope: Callable[[Symbol], bool]
    """Whether a symbol keeps its meaning after the join."""
    reusable: Collection[Symbol] = ()
    """The symbols of an earlier join. Reusing them lets a loop's types reach a fixed point."""

    def __post_init__(self) -> None:
        self._symbols: dict[Hashable, Symbol] = {}

    @property
    def symbols(self) -> tuple[Symbol, ...]:
        return tuple(self._symbols.values())

    def join(self, a: Dim, b: Dim, bounds: Bounds = SIZE_BOUNDS, *, unrelated: bool = False) -> Dim:
        """An `unrelated` pair gets a symbol of its own, even if it looks like another pair."""
        if a == b and not unrelated and all(map(self.in_scope, sym.symbols(a))):
            return a
        key = object() if unrelated else (a, b, bounds)
        if key not in self._symbols:
            if isinstance(a, Symbol) and a in self.reusable and a not in self.symbols:
                self._symbols[key] = a
            else:
                self._symbols[key] = Symbol(self.new_name(len(self._symbols)), *bounds)
        return self._symbols[key]


def join_types(
    tracer: Tracer, old: Sequence[Type], new: Sequence[Type], reusable: Collection[Symbol] = ()
) -> tuple[tuple[Type, ...], tuple[Symbol, ...]]:
    """Graph types that cover both `old` and `new`, and their symbols for the sizes that differ."""
    sizes = SizeJoiner(lambda _: tracer.fresh_name(), lambda s: s not in reusable, reusable)

    def joined(a: Type, b: Type) -> Type:
        dims = tuple(map(sizes.join, a.dims, b.dims))
        if isinstance(a, TensorType):
            return a.with_shape(dims)
        return IntType(*dims) if isinstance(a, IntType) else a

    return tuple(map(joined, old, new)), sizes.symbols


def types_of(values: Sequence[Value]) -> tuple[Type, ...]:
    return tuple(value.type for value in values)


@dataclass(frozen=True)
class OpenBlock(Generic[T]):
    """A traced block that stays open until the join has decided the types of its results."""

    tracer: Tracer
    builder: Builder
    outcome: T
    local_symbols: set[Symbol]
    """The symbols that its nodes bind, which are out of scope after it."""

    def finish(self, flatten: Callable[[T], Sequence[Value]]) -> Block:
        with self.tracer.inside(self.builder):
            return self.builder.finish((), flatten(self.outcome))


def trace_block(tracer: Tracer, trace: Callable[[], T]) -> OpenBlock[T]:
    builder = tracer.builder.nested()
    with tracer.inside(builder):
        outcome = trace()
    return OpenBlock(tracer, builder, outcome, bound_in(builder))


def bound_in(builder: Builder) -> set[Symbol]:
    return {symbol for node in builder.finish((), ()).nodes for symbol in node.op.binds}
