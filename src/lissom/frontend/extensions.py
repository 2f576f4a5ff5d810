"""Notes converters from outside the package, whose source no key of the cache covers."""

import sys

FOREIGN_CONVERTERS: set[str] = set()
"""The modules that have registered one. While there are any, each model is looked up by its IR."""


def note_converter() -> None:
    """Blames the first caller outside the registry that called this."""
    frame = sys._getframe(1)
    registry = frame.f_globals
    while frame.f_globals is registry and frame.f_back:
        frame = frame.f_back
    if not (name := str(frame.f_globals.get("__name__"))).startswith("lissom."):
        FOREIGN_CONVERTERS.add(name)
