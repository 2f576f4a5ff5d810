"""The functions and methods that compiled code can call.

Each entry takes the tracer and then the caller's arguments, under NumPy's names for them.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import TypeAlias, TypeVar

from lissom.frontend.script.values import Value

Implementation: TypeAlias = Callable[..., Value]
F = TypeVar("F", bound=Implementation)

_functions: dict[object, Implementation] = {}
_methods: dict[str, Implementation] = {}

FUNCTIONS: Mapping[object, Implementation] = _functions
"""By the Python object that the user's code names."""
METHODS: Mapping[str, Implementation] = _methods
"""Those of numeric values, which they take after the tracer."""


def implements(*functions: object, method: str | None = None) -> Callable[[F], F]:
    def enter(implementation: F) -> F:
        _functions.update(dict.fromkeys(functions, implementation))
        if method is not None:
            _methods[method] = implementation
        return implementation

    return enter
