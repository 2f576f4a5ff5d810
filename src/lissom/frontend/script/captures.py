"""A closure keeps the values that it saw, where Python's would see later ones.

A program that could tell the difference is refused.
"""

from __future__ import annotations

import ast
from collections.abc import Iterator

from lissom.errors import CompileError
from lissom.frontend.script import flow, types
from lissom.frontend.script.comprehensions import Comprehension
from lissom.frontend.script.definitions import Definition
from lissom.frontend.script.flow import Names
from lissom.frontend.script.frame import Frame, Variables
from lissom.frontend.script.program import Program
from lissom.frontend.script.types import Kind
from lissom.frontend.script.values import Value, kind_of


def refuse_stale_closures(
    frame: Frame, assignment: ast.AST, variables: Variables, live: Names
) -> None:
    definition = frame.definition
    written = definition.writes(assignment)
    if not any(written.intersection(nested.captures) for nested in definition.nested.values()):
        return
    for name in sorted((live | frame.hidden) & variables.keys()):
        held = _functions_in(frame.program, kind_of(variables[name]), set())
        captured = {v for inner in held if _is_inside(inner, definition) for v in inner.captures}
        if stale := sorted(written & captured):
            holder = "the loop" if name in frame.hidden else repr(name.partition(":")[2])
            variable = stale[0].partition(":")[2]
            raise CompileError(
                f"{variable!r} is assigned while {holder}, which captured it, is still in use: "
                f"give the new value a new name, or capture it as a default, {variable}={variable}"
            )


def refuse_shared_variables(program: Program, element: Definition, items: Value) -> None:
    """In Python, all iterations of a comprehension share its variables."""
    variables = {element.variable(parameter.arg) for parameter in element.parameters}
    for inner in _functions_in(program, kind_of(items), set()):
        if _is_inside(inner, element) and (shared := sorted(variables & {*inner.captures})):
            name = shared[0].partition(":")[2]
            raise CompileError(
                f"in Python, all these functions would see the last value of {name!r}: capture it "
                f"as a default, {name}={name}, or make each by a call of another function"
            )


def refuse_stale_generators(frame: Frame, loop: ast.For) -> None:
    """A generator's items are computed before the loop, and in Python as it goes."""
    definition = frame.definition
    for node in flow.walk([loop.iter]):
        if isinstance(node, Comprehension) and node.is_generator:
            read = {x for f in (node.keep, node.element) for x in definition.nested[f].captures}
            if stale := sorted(read & definition.writes(loop)):
                raise CompileError(
                    f"the loop assigns {stale[0].partition(':')[2]!r}, which its generator reads: "
                    "compute each item in the loop's body"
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
        case types.Signature():
            inside += [function for function, its in program.boxed_closures if its == kind]
        case types.Undecided():
            inside += [program.closure_samples[definition] for definition in kind.definitions]
        case types.Union():
            for variant in kind.variants:
                inside += program.annotations.fields(variant).values()
    for item in inside:
        yield from _functions_in(program, item, seen)
