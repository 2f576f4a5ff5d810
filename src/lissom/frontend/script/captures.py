"""Refuses programs in which capturing by value differs from Python's capturing by reference."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from lissom.errors import CompileError
from lissom.frontend.script import flow, types
from lissom.frontend.script.comprehensions import Comprehension
from lissom.frontend.script.definitions import FunctionDefinition, source_name
from lissom.frontend.script.flow import Names
from lissom.frontend.script.frame import Frame, Variables
from lissom.frontend.script.program import ProgramState
from lissom.frontend.script.types import ScriptType
from lissom.frontend.script.values import Value, type_of


def refuse_stale_closures(
    frame: Frame, assignment: ast.AST, variables: Variables, live: Names
) -> None:
    definition = frame.definition
    written = definition.writes(assignment)
    if not any(written.intersection(nested.captures) for nested in definition.nested.values()):
        return
    for name in sorted((live | frame.loop_iterators) & variables.keys()):
        held = _functions_in(frame.program, type_of(variables[name]), set())
        captured = {v for inner in held if _is_inside(inner, definition) for v in inner.captures}
        if stale := sorted(written & captured):
            holder = "the loop" if name in frame.loop_iterators else repr(source_name(name))
            variable = source_name(stale[0])
            raise CompileError(
                f"{variable!r} is assigned while {holder}, which captured it, is still in use: "
                f"give the new value a new name, or capture it as a default, {variable}={variable}"
            )


def refuse_shared_variables(
    program: ProgramState, element: FunctionDefinition, items: Value
) -> None:
    """In Python, all iterations of a comprehension share its variables."""
    variables = {element.variable(parameter.arg) for parameter in element.parameters}
    for inner in _functions_in(program, type_of(items), set()):
        if _is_inside(inner, element) and (shared := sorted(variables & {*inner.captures})):
            name = source_name(shared[0])
            raise CompileError(
                f"in Python, all these functions would see the last value of {name!r}: capture it "
                f"as a default, {name}={name}, or make each by a call of another function"
            )


def refuse_stale_generators(frame: Frame, loop: ast.For) -> None:
    """Compiled code computes a generator's items before the loop, whereas Python does it lazily."""
    definition = frame.definition
    for node in flow.walk([loop.iter]):
        if isinstance(node, Comprehension) and node.is_generator:
            read = {x for f in (node.keep, node.element) for x in definition.nested[f].captures}
            if stale := sorted(read & definition.writes(loop)):
                raise CompileError(
                    f"the loop assigns {source_name(stale[0])!r}, which its generator reads: "
                    "compute each item in the loop's body"
                )


def _is_inside(inner: FunctionDefinition | None, outer: FunctionDefinition) -> bool:
    return inner is not None and (inner.parent is outer or _is_inside(inner.parent, outer))


def _functions_in(
    program: ProgramState, type_: ScriptType, seen: set[ScriptType]
) -> Iterator[FunctionDefinition]:
    """The functions whose closures a value of `type_` may contain."""
    if type_ in seen:
        return
    seen.add(type_)
    inside: list[ScriptType] = []
    match type_:
        case types.KnownFunction():
            yield type_.definition
            inside += type_.items
        case types.Tuple():
            inside += type_.items
        case types.FunctionType():
            inside += [function for function, its in program.boxed_closures if its == type_]
        case types.UntypedClosures():
            inside += [program.closure_samples[definition] for definition in type_.definitions]
        case types.Union():
            for variant in type_.variants:
                inside += program.annotations.fields(variant).values()
    for item in inside:
        yield from _functions_in(program, item, seen)
