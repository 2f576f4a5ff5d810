"""Tables as plain text and as Markdown. Names come from users, so none may turn into markup."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from lissom.profiling.formats import aligned, printable

_HARMLESS = re.compile(
    r"(?![-+]\s|\d+[.)]\s|.*(?:www\.|\bgh-\d|\b[0-9a-f]{7,40}\b))"
    r"(?:[^\W_]|[ ,.;()=+%×'/-]|:(?![\w/])|(?<=[^\W_])_(?=[^\W_]))*",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Table:
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    text_columns: int = 1
    """Those after them hold figures."""

    def without_empty_columns(self) -> Table:
        kept = [n for n in range(len(self.header)) if any(row[n] for row in self.rows)]
        header, *rows = ([row[n] for n in kept] for row in (self.header, *self.rows))
        return Table(header, rows, sum(n < self.text_columns for n in kept))

    def text(self) -> str:
        figures = range(self.text_columns, len(self.header))
        return "\n".join(aligned([self.header, *self.rows], figures))

    def markdown(self) -> str:
        """Aligned as plain text too."""
        rows = [
            [literal(cell).replace("|", "\\|") for cell in row] for row in (self.header, *self.rows)
        ]
        columns = []
        for number, cells in enumerate(zip(*rows, strict=True)):
            width, is_text = max(3, *map(len, cells)), number < self.text_columns
            title, *body = (cell.ljust(width) if is_text else cell.rjust(width) for cell in cells)
            columns.append([title, "-" * (width - 1) + ("-" if is_text else ":"), *body])
        return "\n".join(f"| {' | '.join(row)} |" for row in zip(*columns, strict=True))


def literal(text: str) -> str:
    """A code span, unless it is harmless. Escapes would not stop a forge's mentions and links."""
    if _HARMLESS.fullmatch(text := printable(text)):
        return text
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{fence} {text} {fence}"


def document(parts: Iterable[str | Table], *, is_markdown: bool) -> str:
    """Paragraphs and tables. Those with nothing in them are left out."""
    texts = []
    for part in parts:
        if isinstance(part, str):
            texts.append(literal(part) if is_markdown else printable(part))
        elif part.rows:
            texts.append(part.markdown() if is_markdown else part.text())
    return "\n\n".join(filter(None, texts))


def figure(value: float | None, scale: float = 1, digits: int = 2) -> str:
    """Small ones get the digits that they need."""
    if value is None:
        return ""
    scaled = value * scale
    return f"{scaled:#.3g}" if digits and 0 < scaled < 1 else f"{scaled:.{digits}f}"
