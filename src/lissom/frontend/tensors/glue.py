"""Gathers what Python must do around the kernels of a model with strings or maps."""

from __future__ import annotations

import json
from collections.abc import Iterable, Sequence
from typing import TypeAlias

import numpy as np

from lissom.compiler.graph.types import Array
from lissom.compiler.loop.scalar import STRING

Entry: TypeAlias = tuple[str, dict[str, object]]
"""A name in one of the tables of `lissom.runtime.text`, and its arguments."""


def number_of(entry: Entry, table: list[Entry]) -> int:
    """Adds `entry` if it is new."""
    if entry not in table:
        table.append(entry)
    return table.index(entry)


class GlueBuilder:
    def __init__(self) -> None:
        self.inputs: dict[str, Entry] = {}
        self.outputs: list[Entry | None] = []
        self.ids = {"": 0}
        """The vocabulary. Zeros are empty strings, as ONNX's padding needs."""
        self.functions: list[Entry] = []
        """Those that nodes have named, by their number. Some may have become unused."""

    def intern(self, strings: Iterable[str]) -> Array:
        """A vector of dtype `STRING`. Its strings join the model's vocabulary."""
        ids = self.ids
        return np.array([ids.setdefault(text, len(ids)) for text in strings], STRING)

    def text(self, functions: Sequence[Entry]) -> str:
        """The JSON that the executable keeps. It is empty if Python has nothing to do."""
        if not (self.inputs or any(self.outputs) or functions):
            return ""
        tables = {"strings": [*self.ids], "functions": functions}
        glue = {**tables, "inputs": self.inputs, "outputs": self.outputs}
        return json.dumps(glue, separators=(",", ":"))
