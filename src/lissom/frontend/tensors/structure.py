"""The refusal of a program whose structure is only decided at run time."""

from __future__ import annotations

from collections.abc import Iterable

from lissom.errors import CompileError


class OpenStructureError(CompileError):
    """The program compiles once more is known about its inputs.

    It takes the values of `inputs`, the sizes of the named `dimensions`, or the `shapes` of those
    inputs. If all are empty, it may take the shapes of all.
    """

    def __init__(
        self,
        message: str,
        *,
        inputs: Iterable[str] = (),
        dimensions: Iterable[str] = (),
        shapes: Iterable[str] = (),
    ) -> None:
        super().__init__(message)
        self.inputs = frozenset(inputs)
        self.dimensions = frozenset(dimensions)
        self.shapes = frozenset(shapes)
