"""Keeps the application's floating-point mode out of the numbers that Lissom computes in Python."""

from collections.abc import Iterator
from contextlib import contextmanager

from lissom import _core


@contextmanager
def default_float_mode() -> Iterator[None]:
    """This thread rounds to nearest, keeps denormals and never traps, as in a call of a VM."""
    callers = _core.exchange_float_mode(_core.DEFAULT_FLOAT_MODE)
    try:
        yield
    finally:
        _core.exchange_float_mode(callers)
