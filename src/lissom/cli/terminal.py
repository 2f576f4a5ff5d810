"""All that the commands print. Names come from models, so nothing is read as markup."""

import json
import re
import sys
from collections.abc import Iterable, Sequence

from rich.console import Console
from rich.table import Table
from rich.text import Text

_CONTROL_CHARACTER = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")  # all but tab and newline
_UNLIMITED_WIDTH = 10_000


def note(message: str) -> None:
    """Progress and errors go to standard error, which keeps standard output fit for a pipe."""
    print(_printable(message), file=sys.stderr, flush=True)


def print_text(text: str) -> None:
    print(_printable(text).removesuffix("\n"), flush=True)


def print_json(value: object) -> None:
    print(json.dumps(value, indent=2, allow_nan=False), flush=True)


def print_table(header: Sequence[str], rows: Iterable[Sequence[str]], text_columns: int) -> None:
    """Columns after the first `text_columns` hold figures, and are aligned right."""
    table = Table(box=None, pad_edge=False)
    for index, title in enumerate(header):
        table.add_column(Text(title), justify="left" if index < text_columns else "right")
    for row in rows:
        table.add_row(*(Text(_printable(cell)) for cell in row))
    Console(width=_UNLIMITED_WIDTH).print(table)  # a name that is cut short cannot be copied


def format_shape(shape: Sequence[int | str | None]) -> str:
    return f"[{', '.join('?' if dim is None else str(dim) for dim in shape)}]"


def _printable(text: str) -> str:
    return _CONTROL_CHARACTER.sub(lambda match: f"\\x{ord(match[0]):02x}", text)
