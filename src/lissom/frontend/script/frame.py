"""One activation of a function while it is traced, and where its jumps go."""

from __future__ import annotations

import ast
from collections.abc import Callable, Hashable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import TypeAlias

from lissom.frontend.script.control import Instance
from lissom.frontend.script.definitions import FunctionDefinition
from lissom.frontend.script.flow import Names
from lissom.frontend.script.passing import Sizes
from lissom.frontend.script.program import ProgramState
from lissom.frontend.script.source import Location
from lissom.frontend.script.types import UNASSIGNED
from lissom.frontend.script.values import Closure, Value
from lissom.language.library import LibraryFunction

Variables: TypeAlias = Mapping[str, Value]
Continuation: TypeAlias = Callable[[Variables], Value]
"""Traces the rest of a path from these variables, and returns the value that it ends with."""


@dataclass(frozen=True)
class Frame:
    program: ProgramState
    definition: FunctionDefinition
    call: Callable[[ProgramState, Value, Sequence[Value], Mapping[str, Value]], Value]
    sizes: Sizes
    """The sizes that the names in its annotations are bound to."""
    instance: Instance | None = None
    """None if the function is inlined."""
    on_break: Continuation | None = None
    on_continue: Continuation | None = None
    loop_iterators: Names = frozenset()
    """The generated variables that hold the iterators of the enclosing loops."""
    iterations: tuple[int, ...] = ()
    """Which copy of each enclosing unrolled loop this is."""

    def at(self, node: ast.AST) -> AbstractContextManager[None]:
        return self.program.at(Location(self.definition.source, node))

    def library(self, name: str, *args: Value) -> Value:
        """Calls a function of the prelude."""
        definition = self.program.registry.function(LibraryFunction(name))
        assert definition is not None
        return self.call(self.program, Closure(definition), args, {})

    def join(self, point: Hashable, live: Names, rest: Continuation) -> Continuation:
        """Makes `rest` a join point: it is traced once, however many paths reach it."""
        instance, names = self.instance, sorted(live | self.loop_iterators)
        if instance is None:
            return rest
        return lambda variables: instance.jump(
            (point, self.iterations),
            names,
            pick(variables, names),
            lambda values: rest(dict(zip(names, values, strict=True))),
        )


def pick(variables: Variables, names: Sequence[str]) -> tuple[Value, ...]:
    return tuple(variables.get(name, UNASSIGNED) for name in names)
