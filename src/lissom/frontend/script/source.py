"""Source files, and errors that point into them."""

from __future__ import annotations

import ast
import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import PurePath

from lissom.errors import CompileError, UnsupportedError


@dataclass(frozen=True, eq=False)
class SourceFile:
    filename: str
    lines: Sequence[str]
    is_python: bool = False
    is_library: bool = False
    """True for the prelude, whose errors are reported at the user's call."""


@dataclass(frozen=True)
class Location:
    source: SourceFile
    node: ast.AST

    @property
    def line(self) -> int:
        return getattr(self.node, "lineno", 1)

    def __str__(self) -> str:
        """Omits the folder, so that an executable does not depend on where it was built."""
        return f"{PurePath(self.source.filename).name}:{self.line}"


class SourceError(CompileError):
    """An error in a program. Its message quotes the line, and underlines the culprit."""

    def __init__(self, location: Location, problem: str) -> None:
        source, node = location.source, location.node
        text = source.lines[location.line - 1].rstrip() if source.lines else ""
        indent, encoded = len(text) - len(text.lstrip()), text.encode()
        one_line = getattr(node, "end_lineno", None) == location.line
        # The parser counts columns in bytes.
        start, end = (
            len(encoded[:column].decode(errors="ignore"))
            for column in (
                getattr(node, "col_offset", 0),
                getattr(node, "end_col_offset", None) if one_line else None,
            )
        )
        marks = " " * (start - indent) + "^" * max(end - start, 1)
        where = f"{source.filename}:{location.line}"
        super().__init__(f"{where}: {problem}\n    {text.lstrip()}\n    {marks}")

    def __reduce__(self) -> tuple[object, ...]:
        return CompileError, self.args


class _UnsupportedSourceError(SourceError, UnsupportedError):
    """A valid line that needs a mode or a dtype that Lissom lacks."""


@contextlib.contextmanager
def errors_at(location: Location) -> Iterator[None]:
    """Gives `location` to the errors that have none yet."""
    try:
        yield
    except SourceError:
        raise
    except UnsupportedError as error:
        raise _UnsupportedSourceError(location, str(error)) from None
    except CompileError as error:
        raise SourceError(location, str(error)) from None


def parse(source: SourceFile) -> ast.Module:
    try:
        return ast.parse("".join(source.lines), source.filename)
    except SyntaxError as error:
        raise CompileError(f"{source.filename}:{error.lineno or 1}: {error.msg}") from None
    except (ValueError, RecursionError, MemoryError) as error:
        raise CompileError(f"{source.filename} cannot be parsed: {error}") from None
