"""Tables as plain text, Markdown and CSV."""

import csv
import io
import itertools
import unicodedata
from collections.abc import Container, Iterable, Sequence
from dataclasses import dataclass

from lissom.reporting.text import escape_markdown, printable


@dataclass(frozen=True)
class Table:
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    text_columns: Container[int] = (0,)
    """The columns that are aligned left. The others hold numbers, and are aligned right."""

    def without_empty_columns(self) -> "Table":
        kept = [n for n in range(len(self.header)) if any(row[n] for row in self.rows)]
        header, *rows = ([row[n] for n in kept] for row in (self.header, *self.rows))
        return Table(header, rows, [new for new, n in enumerate(kept) if n in self.text_columns])

    def text(self) -> str:
        rows = [[*map(printable, row)] for row in (self.header, *self.rows)]
        return "\n".join("  ".join(row).rstrip() for row in self._padded(rows))

    def markdown(self) -> str:
        """It is padded, so that its source can be read as a table too."""
        cells = [
            [escape_markdown(cell).replace("|", "\\|") for cell in row]
            for row in (self.header, *self.rows)
        ]
        header, *rows = self._padded(cells, min_width=3)
        rule = [
            "-" * (_width(title) - 1) + ("-" if n in self.text_columns else ":")
            for n, title in enumerate(header)
        ]
        return "\n".join(f"| {' | '.join(row)} |" for row in (header, rule, *rows))

    def _padded(self, rows: Sequence[Sequence[str]], min_width: int = 0) -> list[list[str]]:
        columns = itertools.zip_longest(*rows, fillvalue="")  # a row may leave out its last cells
        widths = [max(min_width, *map(_width, column)) for column in columns]

        def pad(n: int, cell: str) -> str:
            padding = " " * (widths[n] - _width(cell))
            return cell + padding if n in self.text_columns else padding + cell

        return [[pad(n, cell) for n, cell in enumerate(row)] for row in rows]


def _width(text: str) -> int:
    """In a terminal, East Asian characters take two columns and combining marks take none."""
    wide = sum(unicodedata.east_asian_width(c) in "WF" for c in text)
    return len(text) + wide - sum(unicodedata.category(c) == "Mn" for c in text)


def document(parts: Iterable[str | Table], *, is_markdown: bool = False) -> str:
    """Joins paragraphs and tables with blank lines, and leaves out the empty ones."""
    texts = []
    for part in parts:
        if isinstance(part, str):
            texts.append(escape_markdown(part) if is_markdown else printable(part))
        elif part.rows:
            texts.append(part.markdown() if is_markdown else part.text())
    return "\n\n".join(filter(None, texts))


def format_csv(rows: Iterable[Iterable[object]]) -> str:
    """Numbers keep all their digits, and a list of strings shares one cell."""
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(map(_csv_cell, row) for row in rows)
    return text.getvalue()


def _csv_cell(value: object) -> object:
    if isinstance(value, list):
        return " | ".join(str(_csv_cell(item)) for item in value)
    if isinstance(value, str):
        # Some spreadsheets split at semicolons, so a formula could start after each.
        return ";".join(map(_escape_formula, printable(value).split(";")))
    return value


def _escape_formula(text: str) -> str:
    return f"'{text}" if text.lstrip(' "').startswith(("=", "+", "-", "@")) else text
