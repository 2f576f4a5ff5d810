"""Which variables may share memory. This is the set-sharing domain of Jacobs and Langen.

A *token* stands for some memory, and two values may overlap if they have a token in common. Where
paths meet, each token is renamed to the set of access paths that hold it. So there are finitely
many states, and a loop that swaps two arrays does not confuse them.
"""

from __future__ import annotations

import ast
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import TypeAlias

from lissom.frontend.script.item_assignments import ItemAssign
from lissom.frontend.script.source import Location, SourceError

_MAX_DEPTH = 4
"""Deeper containers forget their structure, since a recursive data type has no bound."""

Tokens: TypeAlias = frozenset[Hashable]


@dataclass(frozen=True)
class OwnedOutside:
    """A marker in a set of tokens: the memory has an `owner` that outlives the call."""

    owner: str


@dataclass(frozen=True)
class Overwritten:
    """A marker in a set of tokens: Python has changed the memory at `location`."""

    location: Location

    def error(self, problem: str) -> SourceError:
        statement = self.location.node
        assert isinstance(statement, ast.AugAssign)
        name = ast.unparse(statement.target)
        rewrite = ast.unparse(ast.BinOp(statement.target, statement.op, statement.value))
        if isinstance(statement, ItemAssign):
            rewrite = f"{name}.copy()"
        return SourceError(
            self.location,
            f"Python changes the value of {name!r} in place, {problem}. Compiled values never "
            f"change: write `{name} = {rewrite}`, and pass the new value to whatever needs it",
        )


MARKS = OwnedOutside | Overwritten


@dataclass(frozen=True)
class Memory:
    """What a value may refer to."""

    own: Tokens = frozenset()
    """What `+=` on it would change."""
    inner: Tokens = frozenset()
    """What its items refer to, unless they are listed one by one in `items`."""
    items: tuple[Memory, ...] = ()

    @property
    def contents(self) -> Tokens:
        return self.inner.union(*(item.tokens for item in self.items))

    @property
    def tokens(self) -> Tokens:
        return self.own | self.contents

    @property
    def depth(self) -> int:
        return 1 + max((item.depth for item in self.items), default=0)

    def item(self, position: int | None = None) -> Memory:
        """Without a `position`, any of its items."""
        if position is not None and -len(self.items) <= position < len(self.items):
            return self.items[position]
        return union([anything(self.inner), *self.items])

    def unpacked(self, count: int) -> tuple[Memory, ...]:
        return self.items if len(self.items) == count else (self.item(),) * count

    def map(self, change: Callable[[Tokens], Tokens]) -> Memory:
        return Memory(
            change(self.own), change(self.inner), tuple(x.map(change) for x in self.items)
        )


NOTHING = Memory()
State: TypeAlias = dict[Hashable, Memory]
"""The memory of each variable, and of each pending operand."""


def new_tokens() -> Tokens:
    return frozenset([object()])


def anything(tokens: Tokens) -> Memory:
    return Memory(tokens, tokens)


def container(items: Iterable[Memory], own: Tokens = frozenset()) -> Memory:
    result = Memory(own, items=tuple(items))
    return (
        result if result.contents and result.depth <= _MAX_DEPTH else Memory(own, result.contents)
    )


def union(memories: Iterable[Memory]) -> Memory:
    present = [memory for memory in memories if memory != NOTHING]
    own = frozenset().union(*(memory.own for memory in present))
    if len({len(memory.items) for memory in present}) == 1 and present[0].items:
        return container(map(union, zip(*(x.items for x in present), strict=True)), own)
    return Memory(own, frozenset().union(*(memory.contents for memory in present)))


def without_marks(tokens: Tokens) -> Tokens:
    return frozenset(token for token in tokens if not isinstance(token, MARKS))


def add_where_shared(state: State, shared: Tokens, added: Tokens) -> State:
    """Gives the `added` tokens to everything that holds one of the `shared` ones."""
    shared = without_marks(shared)
    return _map(state, lambda tokens: tokens if tokens.isdisjoint(shared) else tokens | added)


def holders(state: State) -> dict[Hashable, Tokens]:
    """For each token, the access paths that hold it."""
    found = defaultdict(set)
    for variable, memory in state.items():
        for path, tokens in _access_paths(memory, (variable,)):
            for token in without_marks(tokens):
                found[token].add(path)
    return {token: frozenset(paths) for token, paths in found.items()}


def _access_paths(memory: Memory, path: tuple[Hashable, ...]) -> Iterator[tuple[Hashable, Tokens]]:
    yield (*path, "own"), memory.own
    yield (*path, "inner"), memory.inner
    for position, item in enumerate(memory.items):
        yield from _access_paths(item, (*path, position))


def renamed(state: State, names: Mapping[Hashable, Hashable]) -> State:
    """Tokens that have no new name are dropped. Marks stay."""
    return _map(
        state,
        lambda tokens: frozenset(
            names.get(x, x) for x in tokens if x in names or isinstance(x, MARKS)
        ),
    )


def merge(states: Iterable[State | None]) -> State | None:
    """The state where paths meet. None stands for a path that is never taken."""
    taken = [renamed(state, holders(state)) for state in states if state is not None]
    if not taken:
        return None
    variables = dict.fromkeys(variable for state in taken for variable in state)
    merged = {name: union(state.get(name, NOTHING) for state in taken) for name in variables}
    groups = holders(merged)
    # A group within a larger one adds nothing, and there can be exponentially many of those.
    distinct = set(groups.values())
    largest = {group for group in distinct if not any(group < other for other in distinct)}
    return renamed(merged, {token: group for token, group in groups.items() if group in largest})


def _map(state: State, change: Callable[[Tokens], Tokens]) -> State:
    return {variable: memory.map(change) for variable, memory in state.items()}
