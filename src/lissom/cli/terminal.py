"""All that the commands print. Names come from models, so nothing is read as markup."""

import json
import re
import sys
from collections.abc import Iterable, Sequence

import typer

from lissom.reporting.tables import Table

_CONTROL_CHARACTER = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")  # all but tab and newline


def note(message: str) -> None:
    """Progress and errors go to standard error, which keeps standard output fit for a pipe."""
    print(_escape_controls(message), file=sys.stderr, flush=True)


def print_text(text: str) -> None:
    print(_escape_controls(text).removesuffix("\n"), flush=True)


def print_json(value: object) -> None:
    print(json.dumps(value, indent=2, allow_nan=False), flush=True)


def print_table(header: Sequence[str], rows: Iterable[Sequence[str]], text_columns: int) -> None:
    """Columns after the first `text_columns` hold numbers, and are aligned right."""
    title, *lines = Table(header, list(rows), range(text_columns)).text().split("\n")
    typer.echo("\n".join([typer.style(title, bold=True), *lines]))  # a pipe gets no style


def format_shape(shape: Sequence[int | str | None]) -> str:
    return f"[{', '.join('?' if dim is None else str(dim) for dim in shape)}]"


def _escape_controls(text: str) -> str:
    return _CONTROL_CHARACTER.sub(lambda match: f"\\x{ord(match[0]):02x}", text)
