"""The ways in which one string is cut into parts. Each follows ONNX Runtime."""

import re
from collections.abc import Callable, Sequence
from typing import TypeAlias

from lissom.runtime.text.regex import Pattern

Splitter: TypeAlias = Callable[[str], list[str]]

_SPACES = re.compile(" +")


def at_delimiter(delimiter: str, limit: int) -> Splitter:
    """Without a delimiter, at runs of spaces. A negative `limit` allows any number of cuts."""

    def at_spaces(text: str) -> list[str]:
        if not (text := text.strip(" ")):
            return []
        return _SPACES.split(text, maxsplit=max(limit, 0)) if limit else [text]

    return (lambda text: text.split(delimiter, limit) if text else []) if delimiter else at_spaces


def into_matches(pattern: Pattern, shortest: int) -> Splitter:
    if pattern.searcher is not None and shortest == 1 and not pattern.may_be_empty:
        return pattern.searcher.findall

    def split(text: str) -> list[str]:
        search, position, tokens = pattern.search_in(text), 0, []
        while position < len(text) and (span := search(position)):
            start, position = span
            if position - start >= shortest:
                tokens.append(text[start:position])
            else:
                position = start + 1
        return tokens

    return split


def at_separators(separators: Sequence[Pattern], shortest: int) -> Splitter:
    """Each separator cuts the parts that the one before it has left."""
    steps = [_between_matches(separator) for separator in separators]

    def split(text: str) -> list[str]:
        parts = [text]
        for step in steps:
            parts = [piece for part in parts for piece in step(part) if len(piece) >= shortest]
        return parts

    return split


def _between_matches(pattern: Pattern) -> Splitter:
    if pattern.searcher is not None and not pattern.may_be_empty:
        return pattern.searcher.split

    def split(text: str) -> list[str]:
        search, position, parts = pattern.search_in(text), 0, []
        while position < len(text) and (span := search(position)):
            parts.append(text[position : span[0]])
            position = max(span[1], span[0] + 1)  # an empty match drops a character
        return [*parts, text[position:]]

    return split
