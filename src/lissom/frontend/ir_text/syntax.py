"""Helpers that read pieces of Python's syntax tree, and report errors with their line."""

from __future__ import annotations

import ast
import contextlib
import difflib
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import TypeAlias, TypeVar

from lissom.errors import CompileError

T = TypeVar("T")
Syntax: TypeAlias = ast.expr | ast.stmt | ast.arg | ast.keyword

_MAX_QUOTED = 60
_MAX_LISTED = 8


class LineError(CompileError):
    def __init__(self, at: Syntax, cause: str) -> None:
        super().__init__(cause)
        self.line = at.lineno


@contextlib.contextmanager
def errors_at(at: Syntax) -> Iterator[None]:
    """Gives the line of `at` to the errors that have none yet."""
    try:
        yield
    except LineError:
        raise
    except CompileError as error:
        raise LineError(at, str(error)) from None
    except RecursionError:
        raise LineError(at, "this is nested too deeply") from None
    except OverflowError:
        raise LineError(at, "a size here is too large") from None


def unexpected(found: Syntax, wanted: str) -> LineError:
    try:
        text = ast.unparse(found).strip().partition("\n")[0]
    except ValueError:  # Python declines to print an integer of thousands of digits.
        text = "..."
    shown = text if len(text) <= _MAX_QUOTED else f"{text[:_MAX_QUOTED]}..."
    return LineError(found, f"expected {wanted}, not `{shown}`")


def unknown(at: Syntax, kind: str, name: str, known: Collection[str]) -> LineError:
    hint = ""
    if close := difflib.get_close_matches(name[:_MAX_QUOTED], known, 1):
        hint = f": did you mean '{close[0]}'?"
    elif 0 < len(known) <= _MAX_LISTED:
        hint = f": choose from {', '.join(known)}"
    return LineError(at, f"unknown {kind} '{name}'{hint}")


def identifier(expr: ast.expr, kind: str) -> str:
    if not isinstance(expr, ast.Name):
        raise unexpected(expr, f"the name of the {kind}")
    return expr.id


def look_up(expr: ast.expr, table: Mapping[str, T], kind: str) -> T:
    name = identifier(expr, kind)
    if name not in table:
        raise unknown(expr, kind, name, table)
    return table[name]


def define(table: dict[str, T], name: str, item: T, at: Syntax) -> None:
    if name in table:
        raise LineError(at, f"'{name}' is already defined")
    table[name] = item


def keywords(call: ast.Call, known: Collection[str]) -> dict[str, ast.expr]:
    given: dict[str, ast.expr] = {}
    for keyword in call.keywords:
        if keyword.arg is None:
            raise unexpected(keyword, "`name=value`")
        if keyword.arg not in known:
            raise unknown(keyword, "attribute", keyword.arg, known)
        if keyword.arg in given:
            raise LineError(keyword, f"the attribute '{keyword.arg}' is given twice")
        given[keyword.arg] = keyword.value
    return given


def items(expr: ast.expr) -> Sequence[ast.expr]:
    """The parts of `a, b` or `[a, b]`, or a lone `a`."""
    return expr.elts if isinstance(expr, ast.Tuple | ast.List) else [expr]


def string(expr: ast.expr) -> str:
    if not isinstance(expr, ast.Constant) or not isinstance(expr.value, str):
        raise unexpected(expr, "a string")
    if not expr.value.isascii() and any("\ud800" <= letter <= "\udfff" for letter in expr.value):
        raise LineError(expr, "the string holds a lone surrogate, which UTF-8 cannot encode")
    return expr.value


def integer(expr: ast.expr) -> int | None:
    """The value of `3` or `-3`. None for anything else."""
    match expr:
        case ast.UnaryOp(ast.USub(), ast.Constant() as operand):
            magnitude = integer(operand)
            return None if magnitude is None else -magnitude
        case ast.Constant(int(value)) if not isinstance(value, bool):
            check_magnitude(value, expr)
            return value
    return None


def check_magnitude(number: int, at: ast.expr) -> None:
    if number.bit_length() > 64:
        raise LineError(at, "the integer does not fit in 64 bits")


def is_none(expr: ast.expr) -> bool:
    return isinstance(expr, ast.Constant) and expr.value is None
