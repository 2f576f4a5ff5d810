"""Escapes names for terminals and Markdown, and formats numbers and lists."""

import re
from collections.abc import Sequence

_SHOWN_NAMES = 3
_FREE_OF_MARKDOWN = re.compile(
    # Not a list item, and nothing that GitHub links: an address, an issue or a commit.
    r"(?![-+]\s|\d+[.)]\s|.*(?:www\.|\bgh-\d|\b[0-9a-f]{7,40}\b))"
    # Letters, digits, safe punctuation, colons that start no emoji, and underscores inside words.
    r"(?:[^\W_]|[ ,.;()=+%×'/-]|:(?![\w/])|(?<=[^\W_])_(?=[^\W_]))*",
    re.IGNORECASE,
)


def printable(text: str) -> str:
    """Escapes line breaks and all else that a terminal would obey."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def escape_markdown(text: str) -> str:
    """Uses a code span where needed, since backslashes do not stop GitHub's mentions and links."""
    if _FREE_OF_MARKDOWN.fullmatch(text := printable(text)):
        return text
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{fence} {text} {fence}"


def format_number(value: float | None, scale: float = 1, digits: int = 2) -> str:
    """With `digits` decimals, or with three significant digits if it is below 1."""
    if value is None:
        return ""
    scaled = value * scale
    return f"{scaled:#.3g}" if digits and 0 < scaled < 1 else f"{scaled:.{digits}f}"


def format_names(names: Sequence[str]) -> str:
    """The first few, and a count of the rest."""
    hidden = len(names) - _SHOWN_NAMES
    return ", ".join(names[:_SHOWN_NAMES]) + f" and {hidden} more" * (hidden > 0)
