"""The abstract interpreter for statements and calls."""

from __future__ import annotations

import ast
import contextlib
import functools
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence

from lissom.frontend.script.aliasing import sharing
from lissom.frontend.script.aliasing.evaluation import CAPTURED, Evaluator
from lissom.frontend.script.aliasing.sharing import (
    NOTHING,
    Memory,
    Overwritten,
    OwnedOutside,
    State,
)
from lissom.frontend.script.definitions import FunctionDefinition
from lissom.frontend.script.flow import has_star
from lissom.frontend.script.item_assignments import ItemAssign
from lissom.frontend.script.observations import ARRAYS, Category, Observations
from lissom.frontend.script.program import PathEnds
from lissom.frontend.script.source import Location

_INPUT = OwnedOutside("the caller's")
_RESULT = "result"


def refuse_visible_updates(
    entries: Sequence[FunctionDefinition],
    observations: Observations,
    closures: Sequence[FunctionDefinition],
) -> None:
    """`closures` are the functions that a call may choose among at run time."""
    if not observations.in_place:
        return
    calls = _Calls(observations, closures)
    while calls.start_round():
        for entry in entries:
            given = frozenset([_INPUT])
            inputs: State = {
                entry.variable(parameter.arg): Memory(given | sharing.new_tokens(), given)
                for parameter in entry.parameters
            }
            with contextlib.suppress(PathEnds):
                calls.call(entry, inputs, {})


class _Calls:
    """Summarises each function for each way in which its arguments share memory."""

    def __init__(self, observations: Observations, closures: Sequence[FunctionDefinition]) -> None:
        self._observations, self._closures = observations, closures
        self._summaries: dict[Hashable, State | None] = {}
        self._visited: set[Hashable] = set()
        self._changed = True

    def start_round(self) -> bool:
        """A recursive call sees the summary of the round before, so rounds repeat until stable."""
        changed, self._changed, self._visited = self._changed, False, set()
        return changed

    def call(
        self, callee: FunctionDefinition, arguments: State, caller: State
    ) -> tuple[Memory, State]:
        """The result, and the caller's state after the call."""
        names = sharing.holders(arguments)
        summary = self._summary(callee, sharing.renamed(arguments, names), set(names.values()))
        origins: dict[Hashable, set[Hashable]] = defaultdict(set)
        for token, name in names.items():
            for held in summary[name].own:
                if isinstance(held, Overwritten):
                    caller = sharing.add_where_shared(caller, frozenset([token]), frozenset([held]))
                else:
                    origins[held].add(token)
        for token in sharing.without_marks(summary[_RESULT].tokens) - origins.keys():
            origins[token].add(object())
        result = summary[_RESULT].map(
            lambda tokens: frozenset(x for token in tokens for x in origins.get(token, [token]))
        )
        return result, caller

    def _summary(
        self, callee: FunctionDefinition, arguments: State, tokens: set[sharing.Tokens]
    ) -> State:
        """The function's result, and the final state of each of the arguments' `tokens`."""
        key = (callee, frozenset(arguments.items()))
        if key not in self._visited:
            self._visited.add(key)
            watched: State = {token: Memory(frozenset([token])) for token in tokens}
            evaluator = Evaluator(
                callee, arguments | watched, self._observations, self._closures, self.call
            )
            exits = [
                {name: state[name] for name in (*watched, _RESULT)}
                for state in _Statements(evaluator).run()
            ]
            summary = sharing.merge([self._summaries.get(key), *exits])
            self._changed |= summary != self._summaries.get(key)
            self._summaries[key] = summary
        if (summary := self._summaries.get(key)) is None:
            raise PathEnds
        return summary


class _Statements:
    def __init__(self, evaluator: Evaluator) -> None:
        self._evaluator, self._definition = evaluator, evaluator.definition
        self._returns: list[State] = []
        self._breaks: list[State] = []
        self._continues: list[State] = []

    def run(self) -> list[State]:
        """The states in which the function returns."""
        with contextlib.suppress(PathEnds):
            self._block([*self._definition.body, ast.Return(None)])
        return self._returns

    def _block(self, statements: Sequence[ast.stmt]) -> None:
        for statement in statements:
            self._statement(statement)

    def _statement(self, statement: ast.stmt) -> None:
        evaluator = self._evaluator
        match statement:
            case ast.Assign(targets, value):
                evaluator.push(value)
                for target in targets:
                    if isinstance(target, ast.Tuple) and evaluator.is_matrix(value):
                        rows = sharing.container(evaluator.rows(value, len(target.elts)))
                        self._bind(target, rows)
                    else:
                        self._bind(target, evaluator.read(value))
                evaluator.pop(value)
            case ast.AnnAssign(target, _, ast.expr() as value):
                self._bind(target, evaluator.evaluate(value))
            case ast.AugAssign():
                self._update(statement)
            case ast.FunctionDef(name):
                closure = evaluator.closure(self._definition.nested[statement])
                evaluator.state[self._definition.variable(name)] = closure
            case ast.Expr(value) | ast.Assert(value):
                evaluator.evaluate(value)
            case ast.If(test, body, orelse):
                evaluator.evaluate(test)
                evaluator.either(lambda: self._block(body), lambda: self._block(orelse))
            case ast.Match():
                self._match(statement)
            case ast.While() | ast.For():
                self._loop(statement)
            case ast.Return(node):
                result = NOTHING if node is None else evaluator.evaluate(node)
                self._returns.append({**evaluator.state, _RESULT: result})
            case ast.Break():
                self._breaks.append(evaluator.state)
            case ast.Continue():
                self._continues.append(evaluator.state)
        if isinstance(statement, ast.Return | ast.Break | ast.Continue | ast.Raise):
            raise PathEnds

    def _update(self, statement: ast.AugAssign) -> None:
        evaluator, observations = self._evaluator, self._evaluator.observations
        keys = [statement.key] if isinstance(statement, ItemAssign) else []
        old, change, *_ = evaluator.evaluate_all([statement.target, statement.value, *keys])
        if statement in observations.in_place:
            update = Overwritten(Location(self._definition.source, statement))
            categories = observations.of[statement.target].categories
            # An input of rank 0 is a number, as far as the caller can tell.
            is_scalar = categories <= {Category.SCALAR, Category.IMMUTABLE}
            for mark in (CAPTURED,) if is_scalar else (CAPTURED, _INPUT):
                if mark in old.own:
                    raise update.error(f"which may be {mark.owner}")
            if observations.in_place[statement] and old.own and _INPUT not in old.own:
                raise update.error("which cannot take the result's dtype or shape")
            evaluator.state = sharing.add_where_shared(
                evaluator.state, old.own, frozenset([update])
            )
        own = old.own | evaluator.computed(statement).own
        is_array = observations.of[statement].categories <= ARRAYS
        self._bind(
            statement.target, Memory(own, own if is_array else old.contents | change.contents)
        )

    def _loop(self, loop: ast.While | ast.For) -> None:
        evaluator, outer = self._evaluator, (self._breaks, self._continues)
        breaks: list[State] = []
        ends: list[State] = []

        def iteration() -> None:
            if isinstance(loop, ast.While):
                evaluator.evaluate(loop.test)
            ends.append(dict(evaluator.state))
            if isinstance(loop, ast.For):
                self._bind(loop.target, evaluator.next_item(loop.iter))
            self._breaks, self._continues = breaks, []
            body = evaluator.attempt(lambda: self._block(loop.body))
            continues, (self._breaks, self._continues) = self._continues, outer
            evaluator.resume([body, *continues])

        def leave() -> None:
            evaluator.resume(ends)
            self._block(loop.orelse)

        if isinstance(loop, ast.For):
            evaluator.start_iterating(loop.iter)
        evaluator.repeat(iteration)
        evaluator.resume([evaluator.attempt(leave), *breaks])

    def _match(self, statement: ast.Match) -> None:
        evaluator, exits = self._evaluator, list[State | None]()
        evaluator.push(statement.subject)

        def attempt_case(case: ast.match_case) -> None:
            self._bind(case.pattern, evaluator.read(statement.subject))
            if case.guard is not None:
                evaluator.evaluate(case.guard)
            exits.append(evaluator.attempt(lambda: self._block(case.body)))
            if case.guard is None:
                raise PathEnds

        for case in statement.cases:
            evaluator.either(functools.partial(attempt_case, case), lambda: None)
        evaluator.resume(exits)

    def _bind(self, target: ast.AST, memory: Memory) -> None:
        bound = defaultdict(list)
        for name, part in _bindings(target, memory):
            bound[self._definition.variable(name)].append(part)
        self._evaluator.state.update({name: sharing.union(parts) for name, parts in bound.items()})


def _bindings(target: ast.AST, memory: Memory) -> Iterator[tuple[str, Memory]]:
    """What each name in an assignment's target or in a pattern gets."""
    pairs: Iterable[tuple[ast.AST, Memory]] = ()
    match target:
        case ast.Name(name):
            yield name, memory
        case ast.MatchAs(pattern, capture):
            yield from [(capture, memory)] if capture else []
            pairs = [(pattern, memory)] if pattern else []
        case ast.Starred(ast.Name(name)) | ast.MatchStar(str(name)):
            yield name, Memory(sharing.new_tokens(), memory.tokens)
        case ast.Starred(inner):
            pairs = [(inner, sharing.anything(memory.tokens))]
        case ast.MatchOr(alternatives):
            pairs = [(alternative, memory) for alternative in alternatives]
        case ast.Tuple(parts) | ast.List(parts) | ast.MatchSequence(parts):
            items = [memory.item()] * len(parts) if has_star(parts) else memory.unpacked(len(parts))
            pairs = zip(parts, items, strict=True)
        case ast.MatchClass(_, positional, _, keywords):
            # The items of a list are its elements, and not the fields of `Cons`.
            fields = sharing.anything(memory.tokens) if memory.own else memory
            pairs = [(part, fields.item(number)) for number, part in enumerate(positional)]
            pairs += [(part, fields.item()) for part in keywords]
    for pair in pairs:
        yield from _bindings(*pair)
