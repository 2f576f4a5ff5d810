"""Functions and data types as the tracer sees them, whether from Python or from a text file."""

from __future__ import annotations

import ast
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TypeVar

from lissom.forks import cached_property
from lissom.frontend.script import flow
from lissom.frontend.script.comprehensions import rewrite_comprehensions
from lissom.frontend.script.flow import Names
from lissom.frontend.script.item_assignments import rewrite_item_assignments
from lissom.frontend.script.source import Location, SourceFile

_MAX_DUPLICATED_TAILS = 3


def source_name(variable: str) -> str:
    """The name that the user wrote, from the key that `FunctionDefinition.variable` gives."""
    return variable.rpartition(":")[2]


@dataclass(frozen=True, eq=False)
class DataDefinition:
    name: str
    fields: Mapping[str, object]
    """Each field's annotation: a Python object, text, or a syntax tree."""
    scope: Mapping[str, object]
    parameters: tuple[TypeVar, ...] = ()
    python: type | None = None


@dataclass(frozen=True, eq=False)
class FunctionDefinition:
    """A function. Its variables are keyed as `depth:name`, which tells nested scopes apart."""

    node: ast.FunctionDef | ast.Lambda
    source: SourceFile
    scope: Mapping[str, object]
    """What its global names mean."""
    parent: FunctionDefinition | None = None
    evaluated: Mapping[str, object] = field(default_factory=dict)
    """Annotations, by parameter name or "return", that Python has evaluated."""
    defaults: Mapping[str, object] = field(default_factory=dict)
    """Default values, by parameter name, that Python has evaluated."""

    @classmethod
    def of_constant(
        cls, node: ast.expr, source: SourceFile, scope: Mapping[str, object]
    ) -> FunctionDefinition:
        """Wraps a top-level expression in a lambda, so that it has a scope to be traced in."""
        nothing = ast.arguments([], [], None, [], [], None, [])
        return cls(ast.copy_location(ast.Lambda(nothing, node), node), source, scope)

    @property
    def name(self) -> str:
        return self.node.name if isinstance(self.node, ast.FunctionDef) else "lambda"

    @property
    def location(self) -> Location:
        return Location(self.source, self.node)

    @cached_property
    def body(self) -> list[ast.stmt]:
        rewrite_comprehensions(self.node)
        rewrite_item_assignments(self.node)
        if isinstance(self.node, ast.FunctionDef):
            return self.node.body
        return [ast.copy_location(ast.Return(self.node.body), self.node.body)]

    @property
    def parameters(self) -> list[ast.arg]:
        return [*self.node.args.posonlyargs, *self.node.args.args, *self.node.args.kwonlyargs]

    @cached_property
    def _bindings(self) -> Counter[str]:
        return Counter(
            [*(parameter.arg for parameter in self.parameters), *flow.bindings(self.body)]
        )

    @cached_property
    def nested(self) -> dict[ast.AST, FunctionDefinition]:
        functions = (node for node in flow.walk(self.body) if isinstance(node, flow.FUNCTIONS))
        return {node: FunctionDefinition(node, self.source, self.scope, self) for node in functions}

    @cached_property
    def _depth(self) -> int:
        return 0 if self.parent is None else self.parent._depth + 1

    @cached_property
    def captured_defaults(self) -> dict[str, ast.expr]:
        """The defaults that read variables. A closure stores their values after its captures."""
        nodes = flow.defaults(self.node).items() if self.parent else ()
        return {name: node for name, node in nodes if flow.contains([node], ast.Name)}

    def variable(self, name: str) -> str:
        return f"{self._depth}:{name}"

    def resolve(self, name: str) -> str | FunctionDefinition | None:
        """The variable that `name` means here, the nested `def` that alone binds it, or None.

        Such a `def` is no variable. Each use of its name captures what it needs at that moment,
        which gives Python's late binding, and lets nested functions call each other.
        """
        if name not in self._bindings:
            return self.parent.resolve(name) if self.parent else None
        for nested in self.nested.values():
            if nested.name == name and self._bindings[name] == 1 and not nested.captured_defaults:
                return nested
        return self.variable(name)

    @cached_property
    def captures(self) -> tuple[str, ...]:
        """The variables of enclosing functions that it, or a function that it names, reads."""
        found: set[str] = set()
        pending, seen = [(self, self._depth)], set()
        while pending:
            definition, limit = entry = pending.pop()
            if entry not in seen:
                seen.add(entry)
                for used in definition._uses(definition.body):
                    if isinstance(used, FunctionDefinition):
                        pending.append((used, min(limit, used._depth)))
                    elif int(used.partition(":")[0]) < limit:
                        found.add(used)
        return tuple(sorted(found))

    def _uses(self, nodes: list[ast.stmt] | list[ast.AST]) -> list[str | FunctionDefinition]:
        uses: list[str | FunctionDefinition | None] = []
        for node in flow.walk(nodes):
            if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load):
                uses.append(self.resolve(node.id))
            elif isinstance(node, ast.AugAssign) and isinstance(node.target, ast.Name):
                uses.append(self.resolve(node.target.id))
            elif isinstance(node, flow.FUNCTIONS):
                nested = self.nested[node]
                uses.append(None if self.resolve(nested.name) is nested else nested)
        return [use for use in uses if use is not None]

    def _reads(self, node: ast.AST) -> Names:
        uses = self._uses([node])
        return frozenset().union(*([u] if isinstance(u, str) else u.captures for u in uses))

    def writes(self, node: ast.AST) -> Names:
        if isinstance(node, ast.AnnAssign) and node.value is None:
            return frozenset()
        return frozenset(map(self.variable, flow.bindings([node])))

    @cached_property
    def liveness(self) -> flow.Liveness:
        return flow.Liveness(self.body, self._reads, self.writes)

    @cached_property
    def branches(self) -> bool:
        return flow.contains(self.body, ast.If, ast.IfExp, ast.Match)

    @cached_property
    def can_inline(self) -> bool:
        """Inlining duplicates the code after a jump for each path, and cannot express loops."""
        tails = sum(
            isinstance(node, ast.If | ast.Match)
            and not flow.is_structured(node)
            and flow.rejoins(node)
            for node in flow.walk(self.body)
        )
        return tails <= _MAX_DUPLICATED_TAILS and not flow.contains(self.body, *flow.LOOPS)
