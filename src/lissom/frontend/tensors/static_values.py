"""The error for a value that must be known at compile time and is not, with what to fix."""

from __future__ import annotations

from collections.abc import Iterable

from lissom.compiler import sym
from lissom.compiler.graph.control import If
from lissom.compiler.graph.ir import Node, Value
from lissom.compiler.graph.op import symbols_in
from lissom.compiler.graph.structure import NameSize
from lissom.compiler.sym import Dim, Symbol
from lissom.errors import UnsupportedError
from lissom.frontend.diagnostics import NotStaticError
from lissom.frontend.tensors.tracer import Tracer


class _LoopDependentError(NotStaticError, UnsupportedError):
    """What must be static changes within a loop, so no input can fix it."""


def not_static_error(tracer: Tracer, subject: str, *needed: Value | Dim) -> NotStaticError:
    """Says what a user must fix to make constants of `needed`, which it calls `subject`."""
    binders = {symbol: node for node in tracer.visible_nodes() for symbol in node.op.binds}
    sizes = sym.symbols(*(x for x in needed if not isinstance(x, Value)))
    values, symbols = _sources([*sizes, *(x for x in needed if isinstance(x, Value))], binders)
    start = f"{subject} must be known at compile time: fix the"
    if names := sorted({value.name for value in values} - {""}):
        return NotStaticError(f"{start} input {_listed(names)} with params=", inputs=names)
    if names := sorted(symbol.name for symbol in symbols if not symbol.name.startswith("?")):
        message = f"{start} dimension {_listed(names)} with shapes="
        return NotStaticError(message, dimensions=names)
    params = (value for value in tracer.params if not symbols.isdisjoint(value.type.dims))
    if names := sorted(value.name for value in params):
        message = f"{start} shape of the input {_listed(names)} with shapes="
        return NotStaticError(message, shapes=names)
    return _LoopDependentError(
        f"{subject} must be known at compile time: one that changes within a loop is not supported"
    )


def _sources(
    pending: list[Value | Symbol], binders: dict[Symbol, Node]
) -> tuple[set[Value], set[Symbol]]:
    """The parameters whose data, and those of their symbols whose values, decide `pending`."""
    values: set[Value] = set()
    symbols: set[Symbol] = set()
    seen = set(pending)
    while pending:
        item = pending.pop()
        node = item.node if isinstance(item, Value) else binders.get(item)
        if node is not None:
            causes = set(_causes(node)) - seen
            seen |= causes
            pending += causes
        elif isinstance(item, Value):
            values.add(item)
        else:
            symbols.add(item)
    return values, symbols


def _causes(node: Node) -> Iterable[Value | Symbol]:
    if isinstance(node.op, If):
        # Once the branch is known, the next compilation finds what that branch needs.
        return sym.symbols(node.op.condition)
    if isinstance(node.op, NameSize):
        return sym.symbols(node.op.value)
    return [*node.reads(), *symbols_in(node.op)]


def _listed(names: Iterable[str]) -> str:
    return " and ".join(map(repr, names))
