"""Decisions between algorithms that a pass makes by a guess, and that a tuner may overrule."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias


@dataclass(frozen=True)
class Choice:
    subject: str
    """All that the answer may depend on, in words that are the same in every process."""
    options: tuple[str, ...]
    """The default, and then the others from the most promising on."""
    nodes: tuple[str, ...]


Decider: TypeAlias = Callable[[Choice], str]


def default_choice(choice: Choice) -> str:
    return choice.options[0]
