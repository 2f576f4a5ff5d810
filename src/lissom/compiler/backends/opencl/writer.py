"""Collects the lines of a function, and names what has been computed in the open scopes."""

from __future__ import annotations

import itertools
from collections import ChainMap
from collections.abc import Hashable, Iterator
from contextlib import contextmanager

_INDENT = "  "


class Writer:
    def __init__(self) -> None:
        self.lines: list[str] = []
        self.known: ChainMap[Hashable, str] = ChainMap()
        self._numbers = itertools.count()

    def line(self, text: str) -> None:
        self.lines.append(_INDENT * len(self.known.maps) + text)

    def fresh(self, stem: str = "t") -> str:
        return f"{stem}_{next(self._numbers)}"

    def name(self, type_: str, value: str, stem: str = "t") -> str:
        """Declares a variable. One operation per statement keeps the driver from fusing them."""
        name = self.fresh(stem)
        self.line(f"{type_} {name} = {value};")
        return name

    @contextmanager
    def block(self, head: str = "") -> Iterator[None]:
        self.line(f"{head} {{".lstrip())
        self.known = self.known.new_child()
        yield
        self.known = self.known.parents
        self.line("}")
