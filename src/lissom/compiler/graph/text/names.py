"""Between the IR's names, which may be any string, and Python's identifiers."""

from __future__ import annotations

import keyword
import re


def unreserved(word: str) -> str:
    """`if` becomes `if_`."""
    return f"{word}_" if keyword.iskeyword(word) else word


def implied_input_name(identifier: str, public: bool) -> str:
    """The name of a parameter for which the text states none."""
    return "" if not public and re.fullmatch(r"v\d+", identifier) else identifier


class Namespace:
    """Hands out distinct identifiers."""

    def __init__(self, prefix: str) -> None:
        self._prefix = prefix
        self._taken: set[str] = set()

    def claim(self, name: str = "") -> str:
        """An identifier that resembles `name`, or a numbered one."""
        # ASCII alone, since Python's parser normalises other letters, and so merges names.
        stem = unreserved(re.sub(r"[^A-Za-z0-9_]+", "_", name.removeprefix("?")))
        if not stem.isidentifier():
            stem = f"{self._prefix}{stem or len(self._taken)}"
        identifier, number = stem, 1
        while identifier in self._taken:
            number += 1
            identifier = f"{stem}_{number}"
        self._taken.add(identifier)
        return identifier
