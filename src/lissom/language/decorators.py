"""`@lissom.function` and `@lissom.data`. They only record; `lissom.compile` does the work."""

from __future__ import annotations

import dataclasses
import functools
import linecache
import sys
from collections import ChainMap
from collections.abc import Callable, Mapping
from types import FunctionType
from typing import Any, TypeVar, dataclass_transform

from lissom.errors import CompileError
from lissom.runtime import records

T = TypeVar("T")


class ScriptFunction:
    """A function to compile. Calling it directly runs its Python source, on NumPy arrays."""

    def __init__(self, python: FunctionType, scope: Mapping[str, object]) -> None:
        functools.update_wrapper(self, python)
        self._python = python
        self._scope = scope
        # Read now, in case the file changes before the function is compiled.
        linecache.checkcache(python.__code__.co_filename)
        self._lines = linecache.getlines(python.__code__.co_filename, python.__globals__)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._python(*args, **kwargs)

    def __repr__(self) -> str:
        return f"<lissom.function {self._python.__qualname__}>"


def function(python: Callable[..., Any]) -> ScriptFunction:
    """Marks a function for `lissom.compile`, and for calls from other such functions."""
    if not isinstance(python, FunctionType) or python.__name__ == "<lambda>":
        raise CompileError(f"@lissom.function goes on a def, not on {python!r}")
    return ScriptFunction(python, _callers_scope())


@dataclass_transform(frozen_default=True)
def data(cls: type[T]) -> type[T]:
    """Makes a class with annotated fields an immutable value that compiled code can use."""
    if not isinstance(cls, type):
        raise CompileError(f"@lissom.data goes on a class, not on {cls!r}")
    # Compiled code knows fields alone, so it would silently ignore both.
    if hasattr(cls, "__post_init__") or any(map(dataclasses.is_dataclass, cls.__mro__[1:])):
        raise CompileError(f"{cls.__name__} can have no __post_init__, and no data class as a base")
    cls = dataclasses.dataclass(frozen=True)(cls)
    cls._lissom_scope = ChainMap({cls.__name__: cls}, _callers_scope())  # type: ignore[attr-defined]
    records.register(cls)
    return cls


def _callers_scope() -> ChainMap[str, object]:
    """Where annotations in quotes are looked up later. It shows what is defined by then."""
    frame = sys._getframe(2)
    return ChainMap(frame.f_locals, frame.f_globals)
