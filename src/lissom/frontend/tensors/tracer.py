"""The state of a function under construction: its current block, symbols and run-time checks."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Iterator
from dataclasses import dataclass, field

from lissom.compiler import sym
from lissom.compiler.graph.builder import Builder
from lissom.compiler.graph.ir import Function, Node, Value
from lissom.compiler.graph.structure import NameSize, ReadSize
from lissom.compiler.loop.scalar import BOOL
from lissom.compiler.passes.fold import FOLD
from lissom.compiler.passes.shape_arithmetic import SHAPE_ARITHMETIC, as_sizes
from lissom.compiler.sym import Dim, Symbol
from lissom.errors import UnsupportedError
from lissom.frontend.diagnostics import ShapeError
from lissom.frontend.tensors.glue import GlueBuilder


class UnsupportedShapeError(ShapeError, UnsupportedError):
    """An operation that is valid for inputs of these shapes, but that Lissom cannot do on them."""


def escape(text: str) -> str:
    """`text` as a literal part of a message for `Tracer.require`."""
    return text.replace("{", "{{").replace("}", "}}")


@dataclass
class _Facts:
    """What the nodes so far have established, for the rest of their block."""

    checked: set[Dim] = field(default_factory=set)
    read: dict[tuple[Value, int], Symbol] = field(default_factory=dict)
    named: dict[Dim, Symbol] = field(default_factory=dict)
    followed: dict[Value, Value] = field(default_factory=dict)
    assumptions: sym.Assumptions = field(default_factory=sym.Assumptions)

    def copy(self) -> _Facts:
        tables = dict(self.read), dict(self.named), dict(self.followed)
        return _Facts(set(self.checked), *tables, self.assumptions)


class Tracer:
    def __init__(self) -> None:
        self.builder = Builder([*FOLD, *SHAPE_ARITHMETIC])
        self.functions: list[Function] = []
        """The functions generated for loops, which the module must include."""
        self.params: list[Value] = []
        """The function's parameters, if the frontend wants messages to name them."""
        self.glue = GlueBuilder()
        self._enclosing: list[Builder] = []
        self._subject = ""
        self._facts = _Facts()
        self._numbers = itertools.count()

    @contextlib.contextmanager
    def on_behalf_of(self, origin: str, subject: str) -> Iterator[None]:
        """Gives nodes this `origin`, and starts the messages of their checks with `subject`."""
        outer = self.builder.origins, self._subject
        self.builder.origins, self._subject = (origin,), f"{escape(subject)}: "
        try:
            yield
        finally:
            self.builder.origins, self._subject = outer

    @contextlib.contextmanager
    def inside(self, builder: Builder) -> Iterator[None]:
        """Sends nodes to `builder`, which builds a block within the current one."""
        self._enclosing.append(self.builder)
        facts = self._facts
        self.builder, self._facts = builder, facts.copy()
        try:
            yield
        finally:
            self.builder, self._facts = self._enclosing.pop(), facts

    @contextlib.contextmanager
    def dry_run(self) -> Iterator[None]:
        """Discards all that is traced within. It is for finding the types of results."""
        mark = len(self.functions)
        with self.inside(self.builder.nested()):
            yield
        del self.functions[mark:]

    def visible_nodes(self) -> Iterator[Node]:
        """The nodes so far of the current block, and of those around it."""
        for builder in (*self._enclosing, self.builder):
            yield from builder.finish((), ()).nodes

    def fresh_name(self) -> str:
        """A name for a symbol that the user has not named."""
        return f"?{next(self._numbers)}"

    def require(self, condition: Dim, message: str, *values: Dim) -> None:
        """Checks `condition` as early as possible. `{0}`, `{1}`... in `message` are `values`."""
        if condition == 0:
            raise ShapeError(message.format(*values))
        facts = self._facts
        if condition not in facts.checked and self.simplify(condition) != 1:
            self.builder.require(condition, self._subject + message, *values)
            facts.assumptions = facts.assumptions.given(condition)
        facts.checked.add(condition)

    def simplify(self, dim: Dim) -> Dim:
        """`dim` in the light of the checks so far."""
        return self._facts.assumptions.simplify(dim)

    def require_equal(self, a: Dim, b: Dim, message: str) -> Dim:
        """The simpler of two sizes that must be equal, which are `{0}` and `{1}` in `message`."""
        self.require(sym.equal(sym.cancel_extremes(a - b), 0), message, a, b)
        return min(a, b, key=_complexity)

    def as_sizes(self, value: Value) -> Value:
        """The integer tensor `value` for use as sizes, whose overflow may be an error."""
        return as_sizes(self.builder, value, self._facts.followed, self._facts.assumptions)

    def read(self, source: Value, position: int) -> Symbol:
        """An element of the integer or bool tensor `source`."""
        key = (source, position)
        if key not in self._facts.read:
            low, high = (0, 1) if source.dtype == BOOL else (None, None)
            self._facts.read[key] = Symbol(self.fresh_name(), low, high)
            self.builder.emit_node(ReadSize(self._facts.read[key], position), [source])
        return self._facts.read[key]

    def name_size(self, dim: Dim) -> Symbol:
        """A symbol for `dim`, which the caller has checked to be a valid size."""
        if dim not in self._facts.named:
            self._facts.named[dim] = Symbol(self.fresh_name())
            self.builder.emit_node(NameSize(self._facts.named[dim], dim))
        return self._facts.named[dim]


def _complexity(dim: Dim) -> tuple[bool, bool, bool]:
    return not isinstance(dim, int), not isinstance(dim, Symbol), "?" in str(dim)
