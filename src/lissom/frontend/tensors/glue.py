"""Gathers what Python must do around the kernels of a model with strings or maps."""

from __future__ import annotations

import json
from collections.abc import Iterable
from typing import TypeAlias

import numpy as np

from lissom.compiler.graph.types import Array
from lissom.compiler.loop.scalar import STRING

Entry: TypeAlias = tuple[str, dict[str, object]]
"""A name in one of the tables of `lissom.runtime.text`, and its arguments."""


class GlueBuilder:
    def __init__(self) -> None:
        self.inputs: dict[str, Entry] = {}
        self.outputs: list[Entry | None] = []
        self._ids = {"": 0}  # so that zeros are empty strings, as ONNX's padding needs
        self._functions: dict[str, int] = {}

    def intern(self, strings: Iterable[str]) -> Array:
        """A vector of dtype `STRING`. Its strings join the model's vocabulary."""
        ids = self._ids
        return np.array([ids.setdefault(text, len(ids)) for text in strings], STRING)

    def function(self, name: str, **arguments: object) -> int:
        """The number of an extern function."""
        return self._functions.setdefault(json.dumps([name, arguments]), len(self._functions))

    def text(self) -> str:
        """The JSON that the executable keeps. It is empty if Python has nothing to do."""
        if not (self.inputs or any(self.outputs) or self._functions):
            return ""
        tables = {"strings": [*self._ids], "functions": [*map(json.loads, self._functions)]}
        glue = {**tables, "inputs": self.inputs, "outputs": self.outputs}
        return json.dumps(glue, separators=(",", ":"))
