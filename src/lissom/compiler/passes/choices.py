"""Choices between algorithms, which a pass makes by a heuristic and a tuner may override."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias


@dataclass(frozen=True)
class Choice:
    subject: str
    """Describes all that the answer may depend on. A tuning file is keyed on it."""
    options: tuple[str, ...]
    """The default, and then the others from the most promising on."""
    nodes: tuple[str, ...]


Decider: TypeAlias = Callable[[Choice], str]


def default_choice(choice: Choice) -> str:
    return choice.options[0]
