"""Keeps Python's cycle collector from dominating a compilation."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

_YOUNG_OBJECTS = 200_000
"""This many new objects take some tens of megabytes, which bounds the uncollected garbage."""


@contextmanager
def rare_collections() -> Iterator[None]:
    """Raises the collector's first threshold meanwhile, unless it is off or already high.

    The compiler allocates objects quickly, so by default it would set off many full collections,
    each of which visits every object of the application.
    """
    young, *older = gc.get_threshold()
    if not 0 < young < _YOUNG_OBJECTS:
        yield
        return
    gc.set_threshold(_YOUNG_OBJECTS, *older)
    try:
        yield
    finally:
        if gc.get_threshold() == (_YOUNG_OBJECTS, *older):
            gc.set_threshold(young, *older)
