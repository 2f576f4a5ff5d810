"""Traces `match` as a decision tree, in which each test knows the outcomes of earlier ones.

A test whose outcome is known emits no branch. So a path that gets past the last case is a value
that no case matches, which gives the exhaustiveness check.
"""

from __future__ import annotations

import ast
import itertools
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from lissom import prelude
from lissom.compiler.sym import Dim
from lissom.errors import CompileError
from lissom.frontend.script import passing, records, types
from lissom.frontend.script.captures import refuse_stale_closures
from lissom.frontend.script.control import trace_if
from lissom.frontend.script.expressions import condition, evaluate, is_none, operate
from lissom.frontend.script.frame import Frame, Variables
from lissom.frontend.script.iterators import unpacked
from lissom.frontend.script.values import (
    HeapObject,
    Int,
    Value,
    default_dtype,
    describe,
    is_list,
    is_numeric,
    is_record,
    is_sequence,
    truth,
)

_Facts: TypeAlias = Mapping[Hashable, Any]
"""What the tests on this path have shown.

A record maps to itself with a narrower type, and to its fields once they are read. A condition maps
to its truth, and a number to the literal that it matched.
"""
_Matched: TypeAlias = Callable[[Variables, _Facts], Value]
_Failed: TypeAlias = Callable[[_Facts], Value]

_MAX_ATTEMPTS = 2000
_INCOMPLETE = "some values match no case: add `case _`"


def trace_match(
    frame: Frame,
    statement: ast.Match,
    variables: Variables,
    body: Callable[[Sequence[ast.stmt], Variables], Value],
    names: Sequence[str],
) -> Value:
    subject = evaluate(frame, statement.subject, variables)
    matcher = _Matcher(frame, names)

    attempts = itertools.count()

    def try_case(number: int, current: Variables, facts: _Facts) -> Value:
        if next(attempts) > _MAX_ATTEMPTS:
            with frame.at(statement.subject):
                raise CompileError("the cases overlap in too many ways: split this match in two")
        if number == len(statement.cases):
            with frame.at(statement.subject):
                example = _example(subject, facts)
                raise CompileError(_INCOMPLETE if example == "_" else f"no case matches {example}")
        case = statement.cases[number]

        def failed(known: _Facts) -> Value:
            return try_case(number + 1, current, known)

        def matched(bound: Variables, known: _Facts) -> Value:
            with frame.at(case.pattern):
                live = frame.definition.liveness.in_case[case]
                refuse_stale_closures(frame, case.pattern, bound, live)
            holds = 1 if case.guard is None else condition(frame, case.guard, bound)
            # As in Python, the pattern's captures stay assigned if the guard fails.
            paths = (lambda: body(case.body, bound), lambda: try_case(number + 1, bound, known))
            return trace_if(frame.program, holds, *paths, names)

        return matcher.test(case.pattern, subject, current, facts, matched, failed)

    return try_case(0, variables, {})


@dataclass(frozen=True)
class _Matcher:
    frame: Frame
    names: Sequence[str]

    def test(
        self,
        pattern: ast.pattern,
        value: Value,
        variables: Variables,
        facts: _Facts,
        matched: _Matched,
        failed: _Failed,
    ) -> Value:
        match pattern:
            case ast.MatchAs() | ast.MatchStar():
                if pattern.name is not None:
                    variables = {**variables, self.frame.definition.variable(pattern.name): value}
                if isinstance(pattern, ast.MatchAs) and pattern.pattern is not None:
                    return self.test(pattern.pattern, value, variables, facts, matched, failed)
                return matched(variables, facts)
            case ast.MatchOr([first, *others]):

                def retry(known: _Facts) -> Value:
                    rest = ast.MatchOr(others)
                    return self.test(rest, value, variables, known, matched, failed)

                return self.test(
                    first, value, variables, facts, matched, retry if others else failed
                )
            case ast.MatchValue() | ast.MatchSingleton():
                with self.frame.at(pattern):
                    holds, wanted, new_facts = self._literal(pattern, value, variables, facts)
                return self._branch(
                    holds, wanted, facts, lambda f: matched(variables, {**f, **new_facts}), failed
                )
            case ast.MatchSequence() if is_sequence(value):
                if (items := unpacked(pattern.patterns, value)) is None:
                    return failed(facts)
                pairs = list(zip(pattern.patterns, items, strict=True))
                return self._all(pairs, variables, facts, matched, failed)
        with self.frame.at(pattern):
            value = passing.as_record(self.frame.program, value)
            cls, parts = self._constructor(pattern, value, variables)
        if cls is None:
            return self.test(parts["tail"], value, variables, facts, matched, failed)
        return self._record(cls, parts, value, variables, facts, matched, failed)

    def _all(
        self,
        pairs: Sequence[tuple[ast.pattern, Value]],
        variables: Variables,
        facts: _Facts,
        matched: _Matched,
        failed: _Failed,
    ) -> Value:
        if not pairs:
            return matched(variables, facts)

        def next_step(bound: Variables, known: _Facts) -> Value:
            return self._all(pairs[1:], bound, known, matched, failed)

        return self.test(*pairs[0], variables, facts, next_step, failed)

    def _literal(
        self,
        pattern: ast.MatchValue | ast.MatchSingleton,
        value: Value,
        variables: Variables,
        facts: _Facts,
    ) -> tuple[Dim, bool, _Facts]:
        """Returns a condition, the value it must have for a match, and the facts a match adds."""
        tracer = self.frame.program.tracer
        if isinstance(pattern, ast.MatchValue):
            wanted, key = evaluate(self.frame, pattern.value, variables), ("equals", id(value))
            equal = operate(self.frame, ast.Eq(), facts.get(key, value), wanted)
            return truth(tracer, equal), True, {key: wanted} if type(wanted) is int else {}
        if pattern.value is None or value is None:
            return int(pattern.value is None and is_none(value)), True, {}
        if not is_numeric(value) or default_dtype(value).kind != "b":
            raise CompileError(f"{describe(value)} is not a bool")
        if not isinstance(value, bool | Int):
            raise CompileError(
                f"in Python, a NumPy bool never matches {pattern.value}: convert it with bool()"
            )
        return truth(tracer, value), pattern.value, {}

    def _branch(
        self, holds: Dim, wanted: bool, facts: _Facts, matched: _Failed, failed: _Failed
    ) -> Value:
        then, otherwise = (matched, failed) if wanted else (failed, matched)
        return trace_if(
            self.frame.program,
            facts.get(holds, holds) if not isinstance(holds, int) else holds,
            lambda: then({**facts, holds: 1}),
            lambda: otherwise({**facts, holds: 0}),
            self.names,
        )

    def _constructor(
        self, pattern: ast.pattern, value: Value, variables: Variables
    ) -> tuple[object, dict[str, ast.pattern]]:
        """The data type that `pattern` asks for, if any, and the patterns for its fields."""
        if isinstance(pattern, ast.MatchSequence) and is_list(value):
            match pattern.patterns:
                case []:
                    return prelude.Nil, {}
                case [ast.MatchStar() as everything]:
                    return None, {"tail": everything}
                case [head, *tail] if not isinstance(head, ast.MatchStar):
                    rest = ast.copy_location(ast.MatchSequence(tail), pattern)
                    return prelude.Cons, {"head": head, "tail": rest}
        if not isinstance(pattern, ast.MatchClass) or not is_record(value):
            raise CompileError(f"this pattern cannot match {describe(value)}")
        cls = evaluate(self.frame, pattern.cls, variables)
        if (definition := self.frame.program.registry.data(cls)) is None:
            raise CompileError(f"{describe(cls)} is not a data type")
        names = [*list(definition.fields)[: len(pattern.patterns)], *pattern.kwd_attrs]
        parts = [*pattern.patterns, *pattern.kwd_patterns]
        if len(set(names)) != len(parts) or not set(names) <= set(definition.fields):
            raise CompileError(f"{definition.name} has the fields ({', '.join(definition.fields)})")
        return cls, dict(zip(names, parts, strict=True))

    def _record(
        self,
        cls: object,
        parts: Mapping[str, ast.pattern],
        value: HeapObject,
        variables: Variables,
        facts: _Facts,
        matched: _Matched,
        failed: _Failed,
    ) -> Value:
        program = self.frame.program
        definition = program.registry.data(cls)
        assert definition is not None
        record, known_fields = facts.get(value.value, (value, None))
        chosen = frozenset(v for v in record.type.variants if v.definition is definition)

        def narrowed(variants: frozenset[types.DataVariant], fields: object) -> _Facts:
            return {**facts, value.value: (HeapObject(types.Union(variants), value.value), fields)}

        def inside() -> Value:
            fields = known_fields or records.fields(program, record, *chosen)
            pairs = [(part, fields[name]) for name, part in parts.items()]
            return self._all(pairs, variables, narrowed(chosen, fields), matched, failed)

        def outside() -> Value:
            return failed(narrowed(record.type.variants - chosen, known_fields))

        holds = records.is_variant(program, record, definition)
        return trace_if(program, holds, inside, outside, self.names)


def _example(value: Value, facts: _Facts) -> str:
    """An example pattern for the values that match no case."""
    if is_sequence(value):
        return f"({', '.join(_example(item, facts) for item in value)})"
    if not is_record(value) or value.value not in facts:
        return "_"
    record, fields = facts[value.value]
    definition = min((v.definition for v in record.type.variants), key=lambda d: d.name)
    inside = (_example(fields[name], facts) if fields else "_" for name in definition.fields)
    return f"{definition.name}({', '.join(inside)})"
