"""Analyses of control flow and variable liveness on the syntax tree."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

FUNCTIONS = (ast.FunctionDef, ast.Lambda)
LOOPS = (ast.While, ast.For)
Names = frozenset[str]


def walk(nodes: Iterable[ast.AST]) -> Iterator[ast.AST]:
    """Yields every node in source order, skipping the bodies of nested functions."""
    for node in nodes:
        yield node
        if isinstance(node, FUNCTIONS):
            yield from walk(defaults(node).values())
        else:
            yield from walk(ast.iter_child_nodes(node))


def defaults(function: ast.FunctionDef | ast.Lambda) -> dict[str, ast.expr]:
    """The default expressions by parameter name. They belong to the enclosing scope."""
    args = function.args
    positional = zip([*args.posonlyargs, *args.args][::-1], args.defaults[::-1], strict=False)
    pairs = [*positional, *zip(args.kwonlyargs, args.kw_defaults, strict=True)]
    return {parameter.arg: node for parameter, node in pairs if node is not None}


def bindings(nodes: Iterable[ast.AST]) -> Iterator[str]:
    """Each name that is assigned, once for each assignment."""
    for node in walk(nodes):
        if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load):
            yield node.id
        elif isinstance(node, ast.FunctionDef | ast.MatchAs | ast.MatchStar) and node.name:
            yield node.name


def contains(nodes: Iterable[ast.AST], *classes: type[ast.AST]) -> bool:
    return any(isinstance(node, classes) for node in walk(nodes))


def has_star(nodes: Iterable[ast.AST]) -> bool:
    return any(isinstance(node, ast.Starred | ast.MatchStar) for node in nodes)


def arms(statement: ast.If | ast.Match) -> list[list[ast.stmt]]:
    if isinstance(statement, ast.If):
        return [statement.body, statement.orelse]
    return [case.body for case in statement.cases]


def may_continue(statements: Sequence[ast.stmt]) -> bool:
    """Whether control may reach their end."""
    return not any(
        isinstance(statement, ast.Return | ast.Raise | ast.Break | ast.Continue)
        or (
            isinstance(statement, ast.If | ast.Match)
            and not any(map(may_continue, arms(statement)))
        )
        for statement in statements
    )


def is_structured(statement: ast.stmt) -> bool:
    """Whether it contains no loop or jump, and so needs no function to join its paths."""
    return not contains([statement], *LOOPS, ast.Return, ast.Break, ast.Continue)


def rejoins(statement: ast.If | ast.Match) -> bool:
    """Whether the code after it may be reached by several paths."""
    open_arms = sum(map(may_continue, arms(statement)))
    # A case may be traced once for each way in which the cases before it fail.
    return open_arms > (1 if isinstance(statement, ast.If) else 0)


@dataclass(frozen=True)
class _Exits:
    broken: Names = frozenset()
    continued: Names = frozenset()


class Liveness:
    """The live variables after each statement, and at each loop header, loop body and case."""

    def __init__(
        self,
        body: Sequence[ast.stmt],
        reads: Callable[[ast.AST], Names],
        writes: Callable[[ast.AST], Names],
    ) -> None:
        self._reads, self._writes = reads, writes
        self.after: dict[ast.stmt, Names] = {}
        self.at_header: dict[ast.stmt, Names] = {}
        self.in_body: dict[ast.stmt, Names] = {}
        self.in_case: dict[ast.match_case, Names] = {}
        self._block(body, frozenset(), _Exits())

    def _block(self, statements: Sequence[ast.stmt], live: Names, exits: _Exits) -> Names:
        for statement in reversed(statements):
            self.after[statement] = live
            live = self._statement(statement, live, exits)
        return live

    def _statement(self, statement: ast.stmt, live: Names, exits: _Exits) -> Names:
        match statement:
            case ast.Return() | ast.Raise():
                return self._reads(statement)
            case ast.Break():
                return exits.broken
            case ast.Continue():
                return exits.continued
            case ast.If():
                taken = (self._block(arm, live, exits) for arm in arms(statement))
                return self._reads(statement.test).union(*taken)
            case ast.Match():
                needed: Names = frozenset()
                for case in reversed(statement.cases):
                    inside = self._block(case.body, live, exits)
                    if case.guard:
                        inside |= self._reads(case.guard) | needed
                    self.in_case[case] = inside
                    needed |= self._reads(case.pattern) | (inside - self._writes(case.pattern))
                return needed | self._reads(statement.subject)
            case ast.While() | ast.For():
                return self._loop(statement, live, exits)
        return (live - self._writes(statement)) | self._reads(statement)

    def _loop(self, loop: ast.While | ast.For, live: Names, exits: _Exits) -> Names:
        header = self.at_header.get(loop, frozenset()) | self._block(loop.orelse, live, exits)
        while True:
            inside = self.in_body[loop] = self._block(loop.body, header, _Exits(live, header))
            if isinstance(loop, ast.For):
                inside -= self._writes(loop.target)
            else:
                inside |= self._reads(loop.test)
            if inside <= header:
                break
            header |= inside
        self.at_header[loop] = header
        return header | self._reads(loop.iter) if isinstance(loop, ast.For) else header
