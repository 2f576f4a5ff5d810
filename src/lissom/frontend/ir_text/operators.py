"""Finds operators by name, and applies their type rules to unchecked inputs."""

from __future__ import annotations

import ast
import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, TypeAlias, cast

import lissom.compiler.graph.devices
import lissom.compiler.ops  # noqa: F401  (defining an operator is what registers it)
from lissom.compiler.graph.control import Opaque
from lissom.compiler.graph.ir import Block, Node, Value
from lissom.compiler.graph.op import Op, operator_name
from lissom.compiler.graph.text.names import unreserved
from lissom.compiler.graph.types import Type
from lissom.errors import CompileError
from lissom.frontend.ir_text import syntax
from lissom.frontend.ir_text.attributes import AttributeReader, field_hints
from lissom.frontend.ir_text.syntax import LineError

Operators: TypeAlias = Mapping[str, tuple[type[Op], Mapping[str, object]]]
"""For each name, a class and the attributes that the name implies."""


def find_operators() -> Operators:
    """Names every operator. One with a `repr=False` enum field has a name for each member."""
    families: dict[str, tuple[type[Op], Mapping[str, object]]] = {}
    plain: dict[str, tuple[type[Op], Mapping[str, object]]] = {}
    for kind in _concrete_subclasses(Op.__subclasses__()):
        if hidden := [field.name for field in dataclasses.fields(kind) if not field.repr]:
            [field] = hidden
            for member in field_hints(cast(Any, kind))[field]:
                families[unreserved(member.name.lower())] = (kind, {field: member})
        else:
            plain[unreserved(operator_name(kind))] = (kind, {})
    return families | plain


def _concrete_subclasses(kinds: Sequence[type[Op]]) -> Iterator[type[Op]]:
    for kind in kinds:
        if kind.__subclasses__():
            yield from _concrete_subclasses(kind.__subclasses__())
        elif not kind.__name__.startswith("_"):
            yield kind


def read_operator(
    call: ast.Call, operators: Operators, attributes: AttributeReader, stated: Sequence[Type | None]
) -> Op:
    kind, implied = syntax.look_up(call.func, operators, "operator")
    if issubclass(kind, Opaque):
        if None in stated:
            raise LineError(call, f"each result of {operator_name(kind)} must state its type")
        implied = {**implied, "results": tuple(stated)}
    if len(stated) == 1:
        attributes = dataclasses.replace(attributes, stated=stated[0])
    op: Op = attributes.record(kind, call, implied)
    return op


def apply_operator(
    op: Op, inputs: Sequence[Value], blocks: Sequence[Block], origins: Sequence[str]
) -> Node:
    try:
        return Node(op, inputs, blocks, origins)
    except (TypeError, ValueError, LookupError, AssertionError, ZeroDivisionError) as error:
        # Type rules assume what frontends guarantee, such as the number of inputs.
        given = ", ".join(str(value.type) for value in inputs)
        raise CompileError(f"{op.name} cannot take the inputs ({given})") from error
