"""The extern functions: all that reads the characters of strings during a run."""

from collections.abc import Callable
from typing import Any

FUNCTIONS: dict[str, Callable[..., Any]] = {}
