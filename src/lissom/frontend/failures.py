"""How an importer reports what went wrong, and what Lissom lacks."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator

from lissom.errors import CompileError, UnsupportedError


@contextlib.contextmanager
def blamed_on(subject: str | None) -> Iterator[None]:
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


def refusal(lacks: Iterable[str]) -> UnsupportedError:
    heading = "the model uses operators that are not supported:"
    return UnsupportedError("\n  ".join([heading, *sorted(lacks)]))
