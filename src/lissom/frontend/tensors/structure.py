"""The refusal of a program whose structure is only decided at run time."""

from __future__ import annotations

from collections.abc import Iterable

from lissom.errors import CompileError


class OpenStructureError(CompileError):
    """The program compiles once more is known about its inputs.

    It takes the values of `inputs`, or the sizes of the named `dimensions`. If both are empty, it
    takes some of the inputs' shapes.
    """

    def __init__(
        self, message: str, *, inputs: Iterable[str] = (), dimensions: Iterable[str] = ()
    ) -> None:
        super().__init__(message)
        self.inputs = frozenset(inputs)
        self.dimensions = frozenset(dimensions)
