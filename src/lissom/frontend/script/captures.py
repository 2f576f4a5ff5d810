"""A closure keeps the values that it saw, where Python's would see later ones.

A program that could tell the difference is refused.
"""

from __future__ import annotations

import ast
from collections.abc import Iterator

from lissom.errors import CompileError
from lissom.frontend.script import types
from lissom.frontend.script.definitions import Definition
from lissom.frontend.script.flow import Names
from lissom.frontend.script.frame import Frame, Variables
from lissom.frontend.script.program import Program
from lissom.frontend.script.types import Kind


def refuse_stale_closures(
    frame: Frame, assignment: ast.AST, variables: Variables, live: Names
) -> None:
    definition = frame.definition
    written = definition.writes(assignment)
    if not any(written.intersection(nested.captures) for nested in definition.nested.values()):
        return
    for name in sorted(live & variables.keys()):
        held = _functions_in(frame.program, types.kind_of(variables[name]), set())
        captured = {v for inner in held if _is_inside(inner, definition) for v in inner.captures}
        if stale := sorted(written & captured):
            holder, variable = name.partition(":")[2], stale[0].partition(":")[2]
            raise CompileError(
                f"{variable!r} is assigned while {holder!r}, which captured it, is still in use: "
                f"give the new value a new name, or capture it as a default, {variable}={variable}"
            )


def _is_inside(inner: Definition | None, outer: Definition) -> bool:
    return inner is not None and (inner.parent is outer or _is_inside(inner.parent, outer))


def _functions_in(program: Program, kind: Kind, seen: set[Kind]) -> Iterator[Definition]:
    """The functions of which a value of `kind` may hold a closure."""
    if kind in seen:
        return
    seen.add(kind)
    inside: list[Kind] = []
    match kind:
        case types.Function():
            yield kind.definition
            inside += kind.items
        case types.Tuple():
            inside += kind.items
        case types.Signature() | types.Undecided():
            inside += program.boxed_closures
        case types.Union():
            for variant in kind.variants:
                inside += program.annotations.fields(variant).values()
    for item in inside:
        yield from _functions_in(program, item, seen)
