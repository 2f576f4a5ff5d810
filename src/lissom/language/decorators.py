"""`@lissom.function` and `@lissom.data`. They only mark things; `lissom.compile` reads them."""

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
    """Marks a function for `lissom.compile`, and for calls from other such functions.

    Its body must be in Lissom's subset of Python, and the function that is given to
    `lissom.compile` needs an annotation on each input.

    Args:
        python: A function made by `def`, in a file or a notebook, since its source is read.

    Returns:
        A function to compile. Calling it directly still runs it as Python, on NumPy arrays.

    Raises:
        CompileError: If `python` is a lambda, or not a function.
    """
    if not isinstance(python, FunctionType) or python.__name__ == "<lambda>":
        raise CompileError(f"@lissom.function goes on a def, not on {python!r}")
    return ScriptFunction(python, _callers_scope())


@dataclass_transform(frozen_default=True)
def data(cls: type[T]) -> type[T]:
    """Makes a class with annotated fields an immutable value that compiled code can use.

    The class may be recursive and `Generic`. Its instances can be inputs and results, and `match`
    takes them apart.

    Args:
        cls: A class whose fields are annotated with types of the language.

    Returns:
        The class, as a frozen dataclass.

    Raises:
        CompileError: If `cls` is not a class, has a `__post_init__`, or extends a dataclass.
    """
    if not isinstance(cls, type):
        raise CompileError(f"@lissom.data goes on a class, not on {cls!r}")
    # Compiled code only sees the fields, so it would silently ignore both of these.
    if hasattr(cls, "__post_init__") or any(map(dataclasses.is_dataclass, cls.__mro__[1:])):
        raise CompileError(f"{cls.__name__} can have no __post_init__, and no data class as a base")
    cls = dataclasses.dataclass(frozen=True)(cls)
    cls._lissom_scope = ChainMap({cls.__name__: cls}, _callers_scope())  # type: ignore[attr-defined]
    records.register(cls)
    return cls


def _callers_scope() -> ChainMap[str, object]:
    """The decorator's calling scope, in which quoted annotations are resolved at compile time."""
    frame = sys._getframe(2)
    return ChainMap(frame.f_locals, frame.f_globals)
