"""The abstract interpreter for expressions: finds the memory that a value may refer to."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

from lissom.frontend.script.aliasing import sharing
from lissom.frontend.script.aliasing.sharing import (
    NOTHING,
    Memory,
    Overwritten,
    OwnedOutside,
    State,
    anything,
    container,
    new_tokens,
    union,
)
from lissom.frontend.script.comprehensions import Comprehension
from lissom.frontend.script.definitions import FunctionDefinition
from lissom.frontend.script.flow import has_star
from lissom.frontend.script.observations import (
    ARRAYS,
    Category,
    DisjointViews,
    ItemAt,
    Observations,
    Provenance,
)
from lissom.frontend.script.program import PathEnds

T = TypeVar("T")

CAPTURED = OwnedOutside("a global, a captured or a default value")
_CAPTURED_VALUE = anything(frozenset([CAPTURED]))


@dataclass
class Evaluator:
    """Keeps each pending operand in `state`, keyed by its node, as if it were a variable.

    An in-place update then marks it like any other alias, and renaming tokens covers it too.
    """

    definition: FunctionDefinition
    state: State
    observations: Observations
    closures: Sequence[FunctionDefinition]
    call: Callable[[FunctionDefinition, State, State], tuple[Memory, State]]

    def attempt(self, path: Callable[[], object]) -> State | None:
        """The state after `path`, which runs on a copy of this one."""
        before, self.state = self.state, dict(self.state)
        try:
            path()
        except PathEnds:
            return None
        else:
            return self.state
        finally:
            self.state = before

    def resume(self, states: Iterable[State | None]) -> None:
        if (merged := sharing.merge(states)) is None:
            raise PathEnds
        self.state = merged

    def either(self, *paths: Callable[[], object]) -> None:
        self.resume([self.attempt(path) for path in paths])

    def repeat(self, iteration: Callable[[], object]) -> None:
        """Iterates to a fixed point, which covers any number of iterations."""
        before = None
        while self.state != before:
            before = self.state
            self.either(iteration, lambda: None)

    def evaluate(self, node: ast.expr) -> Memory:
        return self.evaluate_all([node])[0]

    def evaluate_all(self, nodes: Sequence[ast.expr]) -> list[Memory]:
        for node in nodes:
            self.push(node)
        return [self.pop(node) for node in nodes]

    def push(self, node: ast.expr) -> None:
        memory = self._refined(node, self._memory(node))
        self.state[node] = memory

    def read(self, node: ast.expr) -> Memory:
        updates = [x for x in self.state[node].tokens if isinstance(x, Overwritten)]
        if updates:
            reader = repr(node.id) if isinstance(node, ast.Name) else "a value"
            update = min(updates, key=lambda x: x.location.line)
            raise update.error(f"and {reader} on line {node.lineno} may still refer to it")
        return self.state[node]

    def pop(self, node: ast.expr) -> Memory:
        self.read(node)
        return self.state.pop(node)

    def _categories(self, node: ast.AST) -> set[Category]:
        return self.observations.of[node].categories

    def is_matrix(self, node: ast.expr) -> bool:
        return self._categories(node) == {Category.MATRIX}

    def _refined(self, node: ast.expr, memory: Memory) -> Memory:
        """Removes what a value of this category cannot refer to."""
        categories = self._categories(node)
        if not categories:
            return memory
        is_flat = categories.isdisjoint([Category.LIST, Category.CONTAINER])
        own = memory.own if categories - {Category.IMMUTABLE, Category.CONTAINER} else frozenset()
        rows = Memory(inner=own) if Category.MATRIX in categories else NOTHING
        inside = NOTHING if is_flat else Memory(inner=memory.inner, items=memory.items)
        inside = union([rows, inside])
        return Memory(own, inside.inner, inside.items)

    def computed(self, node: ast.AST) -> Memory:
        """The result of arithmetic, which at rank 0 is one of NumPy's immutable scalars."""
        is_mutable = self._categories(node) & {Category.VECTOR, Category.MATRIX, Category.LIST}
        return Memory(new_tokens()) if is_mutable else NOTHING

    def _memory(self, node: ast.expr) -> Memory:
        if isinstance(node, ast.Name | ast.Constant) and not self._categories(node):
            raise PathEnds  # The tracer has never come here.
        match node:
            case ast.Name(name):
                meaning = self.definition.resolve(name)
                if isinstance(meaning, FunctionDefinition):
                    return self.closure(meaning)
                return _CAPTURED_VALUE if meaning is None else self.state.get(meaning, NOTHING)
            case ast.Lambda():
                return self.closure(self.definition.nested[node])
            case ast.Starred(value):
                return self.evaluate(value).item()
            case ast.Tuple(parts) | ast.List(parts):
                items = container(self.evaluate_all(parts), new_tokens())
                return Memory(items.own, items.contents) if has_star(parts) else items
            case ast.IfExp(test, body, orelse):
                self.evaluate(test)
                return self._one_of(node, [[body], [orelse]])
            case ast.BoolOp(_, values):
                return self._one_of(node, [values[: n + 1] for n in range(len(values))])
            case ast.Compare(left, _, others):
                self._one_of(node, [[left, *others[: n + 1]] for n in range(len(others))])
                return self.computed(node)
            case Comprehension():
                return self._comprehension(node)
            case ast.Call() | ast.Attribute() | ast.Subscript():
                return self._operation(node)
        operands = [x for x in ast.iter_child_nodes(node) if isinstance(x, ast.expr)]
        return Memory(self.computed(node).own, _contents(self.evaluate_all(operands)))

    def _one_of(self, node: ast.expr, paths: Sequence[Sequence[ast.expr]]) -> Memory:
        """The last expression of one of the `paths`."""
        return self._merge(node, paths, lambda path: self.evaluate_all(path)[-1])

    def _merge(self, node: ast.expr, cases: Sequence[T], compute: Callable[[T], Memory]) -> Memory:
        """The value of `node`, which is what `compute` gives for any one of the `cases`."""

        def run(case: T) -> None:
            result = compute(case)  # It may replace the state.
            self.state[node] = result

        self.either(*(partial(run, case) for case in cases))
        return self.state.pop(node)

    def closure(self, definition: FunctionDefinition) -> Memory:
        defaults = self.evaluate_all(list(definition.captured_defaults.values()))
        return container([*(self.state.get(x, NOTHING) for x in definition.captures), *defaults])

    def _operation(self, node: ast.Call | ast.Attribute | ast.Subscript) -> Memory:
        if isinstance(node, ast.Call):
            callee = node.func
            if isinstance(callee, ast.Attribute) and self._categories(callee.value) & ARRAYS:
                callee = callee.value  # A method's receiver.
            operands = [callee, *node.args, *(keyword.value for keyword in node.keywords)]
        else:
            operands = [node.value, *([node.slice] if isinstance(node, ast.Subscript) else [])]
        for operand in operands:
            self.push(operand)
        for operand in operands:
            self.read(operand)
        provenances = list(self.observations.of[node].provenances)
        if Provenance.ANY_CLOSURE in provenances:
            provenances = [
                x for x in (*provenances, *self.closures) if x is not Provenance.ANY_CLOSURE
            ]
        result = self._merge(
            node, provenances, lambda provenance: self._from(provenance, node, operands)
        )
        for operand in operands:
            del self.state[operand]
        return result

    def _from(
        self,
        provenance: Provenance | ItemAt | DisjointViews | FunctionDefinition,
        node: ast.expr,
        operands: list[ast.expr],
    ) -> Memory:
        if isinstance(provenance, FunctionDefinition):
            assert isinstance(node, ast.Call)
            return self._call(provenance, node, *(self.state[operand] for operand in operands))
        if isinstance(node, ast.Call) and operands[0] is node.func:
            operands = operands[1:]
        values = [self.state[operand] for operand in operands]
        match provenance:
            case ItemAt(position):
                return values[0].item(position)
            case DisjointViews(count):
                return container(self.rows(operands[0], count), new_tokens())
            case Provenance.COPY if any(value.own for value in values):
                return Memory(new_tokens())
            case Provenance.COMPUTED | Provenance.COPY:
                return self.computed(node)
            case Provenance.CREATED:
                return Memory(new_tokens())
            case Provenance.PAIR:
                return container([Memory(new_tokens()), Memory(new_tokens())])
            case Provenance.VIEW:
                return Memory(new_tokens().union(*(value.own for value in values)))
            case Provenance.START:
                return Memory(values[-1].own | self.computed(node).own)
            case Provenance.CAPTURED:
                return _CAPTURED_VALUE
            case Provenance.ELEMENTS | Provenance.ZIP | Provenance.ENUMERATE:
                return Memory(new_tokens(), _contents(values))
            case Provenance.RECORD if isinstance(node, ast.Call) and _is_plain(node):
                return container(values)
        tokens = frozenset().union(*(value.tokens for value in values))
        if provenance is Provenance.CELL:
            return Memory(new_tokens(), tokens)
        return Memory(tokens | self.computed(node).own, tokens)

    def _call(
        self, callee: FunctionDefinition, node: ast.Call, closure: Memory, *values: Memory
    ) -> Memory:
        names = [parameter.arg for parameter in callee.parameters]
        if has_star(node.args):
            given = dict.fromkeys(names, union([*values, closure.item()]))
        else:
            keywords = [str(keyword.arg) for keyword in node.keywords]
            if len(node.args) > len(names):
                raise PathEnds  # Another of the closures is the one that is called here.
            given = dict(zip([*names[: len(node.args)], *keywords], values, strict=True))
        return self._enter(callee, closure, given)

    def _enter(
        self, callee: FunctionDefinition, closure: Memory, given: dict[str, Memory]
    ) -> Memory:
        held = [*callee.captures, *map(callee.variable, callee.captured_defaults)]
        arguments: State = {callee.variable(p.arg): _CAPTURED_VALUE for p in callee.parameters}
        arguments.update(zip(held, closure.unpacked(len(held)), strict=True))
        arguments.update({callee.variable(name): value for name, value in given.items()})
        result, self.state = self.call(callee, arguments, self.state)
        return result

    def rows(self, node: ast.expr, count: int) -> list[Memory]:
        """Splits a pending array into parts that overlap neither each other nor the rest of it."""
        whole = self.read(node)
        marks = whole.own - sharing.without_marks(whole.own)
        parts = [new_tokens() for _ in range(count)]
        self.state = sharing.add_where_shared(self.state, whole.own, frozenset().union(*parts))
        self.state[node] = whole
        return [anything(part | marks) for part in parts]

    def _zipped(self, node: ast.expr) -> list[ast.expr | None]:
        """The iterables of a `zip`, with None for the counter of an `enumerate`."""
        provenances = list(self.observations.of[node].provenances)
        if isinstance(node, ast.Call) and node.args and not has_star(node.args):
            if provenances == [Provenance.ENUMERATE]:
                return [None, node.args[0]]
            if provenances == [Provenance.ZIP]:
                return list(node.args)
        return []

    def start_iterating(self, node: ast.expr) -> None:
        if parts := self._zipped(node):
            for part in filter(None, parts):
                self.start_iterating(part)
        elif isinstance(node, Comprehension) and node.is_generator:
            self._start_comprehension(node)
        else:
            self.push(node)

    def next_item(self, node: ast.expr) -> Memory:
        if parts := self._zipped(node):
            for part in filter(None, parts):
                item = self.next_item(part)
                self.state[part, "item"] = item
            return container(self.state.pop((part, "item"), NOTHING) for part in parts)
        if isinstance(node, Comprehension) and node.is_generator:
            return self._next_element(node)
        return self.rows(node, 1)[0] if self.is_matrix(node) else self.read(node).item()

    def _start_comprehension(self, node: Comprehension) -> None:
        self.start_iterating(node.items)
        self.push(node.keep)
        self.push(node.element)

    def _next_element(self, node: Comprehension) -> Memory:
        item = self.next_item(node.items)
        self.state[node, "variable"] = item
        for function in (node.keep, node.element):
            callee, item = self.definition.nested[function], self.state[node, "variable"]
            names = [parameter.arg for parameter in callee.parameters]
            values = item.unpacked(len(names)) if node.unpacks else [item]
            result = self._enter(callee, self.read(function), dict(zip(names, values, strict=True)))
        return result

    def _comprehension(self, node: Comprehension) -> Memory:
        def iteration() -> None:
            element = self._next_element(node)
            self.state[node] = Memory(inner=self.state[node].inner | element.tokens)

        self._start_comprehension(node)
        self.state[node] = NOTHING
        self.repeat(iteration)
        self.read(node)
        return Memory(new_tokens(), self.state.pop(node).inner)


def _contents(values: Iterable[Memory]) -> sharing.Tokens:
    return frozenset().union(*(value.contents for value in values))


def _is_plain(call: ast.Call) -> bool:
    return not call.keywords and not has_star(call.args)
