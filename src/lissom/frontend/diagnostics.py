"""How an importer reports a failure, and lists the unsupported parts of a model."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator, Mapping

from lissom.errors import CompileError, UnsupportedError


class NotAModelError(CompileError):
    """Bytes that are not an ONNX model. `head` is their start."""

    def __init__(self, message: str, head: bytes = b"") -> None:
        super().__init__(message)
        self.head = head


class ShapeError(CompileError):
    """An operation that cannot succeed on inputs of these shapes."""


class NotStaticError(CompileError):
    """The program compiles once more is known about its inputs.

    It needs the values of `inputs`, the sizes of the named `dimensions`, or the shapes of the
    inputs in `shapes`. If all three are empty, it may need the shapes of all inputs.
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


@contextlib.contextmanager
def error_context(subject: str | None) -> Iterator[None]:
    """Makes any failure a `CompileError` whose message starts with `subject`."""
    prefix = "" if subject is None else f"{subject}: "
    try:
        yield
    except CompileError as error:
        error.args = (f"{prefix}{error}",)
        raise
    except Exception as error:
        # A file can be malformed in more ways than the checks foresee.
        raise CompileError(f"{prefix}the import failed unexpectedly with {error!r}") from error


def unsupported_list(nodes: Mapping[str, int], causes: Mapping[str, int]) -> UnsupportedError:
    """One error that lists all unsupported `nodes` and other `causes`, with their counts."""
    lines = [f"{name}: {count} node{'s' * (count > 1)}" for name, count in nodes.items()]
    lines += [cause + f" ({count} times)" * (count > 1) for cause, count in causes.items()]
    heading = "the model uses operators that are not supported:"
    return UnsupportedError("\n  ".join([heading, *sorted(lines)]))
