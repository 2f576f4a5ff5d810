"""Generic lists and options for compiled programs. The functions are in `prelude.lir`."""

from __future__ import annotations

from typing import Generic, TypeVar, Union

from lissom.language.decorators import data
from lissom.language.library import LibraryFunction

__all__ = [
    "Cons",
    "List",
    "Nil",
    "Nothing",
    "Option",
    "Some",
    "compose",
    "filter",
    "foldl",
    "foldr",
    "hd",
    "length",
    "map",
    "nth",
    "rev",
    "sum",
    "tl",
    "update",
]

T = TypeVar("T")


@data
class Nil:
    """The empty list."""

    def __bool__(self) -> bool:
        return False


@data
class Cons(Generic[T]):
    head: T
    tail: List[T]


@data
class Nothing:
    pass


@data
class Some(Generic[T]):
    value: T


List = Union[Cons[T], Nil]  # noqa: UP007
Option = Union[Some[T], Nothing]  # noqa: UP007

hd = LibraryFunction("hd")
tl = LibraryFunction("tl")
nth = LibraryFunction("nth")
update = LibraryFunction("update")
length = LibraryFunction("length")
rev = LibraryFunction("rev")
map = LibraryFunction("map")  # noqa: A001
filter = LibraryFunction("filter")  # noqa: A001
foldl = LibraryFunction("foldl")
foldr = LibraryFunction("foldr")
sum = LibraryFunction("sum")  # noqa: A001
compose = LibraryFunction("compose")
