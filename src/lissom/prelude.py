"""Generic lists and options for compiled programs.

The functions are defined in `prelude.lir`. Only compiled code can call them.
"""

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
    """A list of the element `head`, followed by the list `tail`."""

    head: T
    tail: List[T]


@data
class Nothing:
    """The empty `Option`."""


@data
class Some(Generic[T]):
    """An `Option` that holds `value`."""

    value: T


List = Union[Cons[T], Nil]  # noqa: UP007
"""An immutable linked list. Python's lists convert to and from it."""
Option = Union[Some[T], Nothing]  # noqa: UP007
"""A value that may be absent: `Some(value)` or `Nothing()`."""

hd = LibraryFunction("hd")
"""`hd(xs)`: the first element. An empty list is an error."""
tl = LibraryFunction("tl")
"""`tl(xs)`: the list without its first element. An empty list is an error."""
nth = LibraryFunction("nth")
"""`nth(xs, index)`: the element at `index`, counted from 0. Out of range is an error."""
update = LibraryFunction("update")
"""`update(xs, index, value)`: the list with one element replaced. Out of range is an error."""
length = LibraryFunction("length")
"""`length(xs)`: the number of elements."""
rev = LibraryFunction("rev")
"""`rev(xs)`: the list in reverse order."""
map = LibraryFunction("map")  # noqa: A001
"""`map(f, xs)`: the list of `f(x)` for each element."""
filter = LibraryFunction("filter")  # noqa: A001
"""`filter(keep, xs)`: the elements for which `keep(x)` is true."""
foldl = LibraryFunction("foldl")
"""`foldl(f, start, xs)`: applies `f(so_far, x)` to each element, from the first to the last."""
foldr = LibraryFunction("foldr")
"""`foldr(f, start, xs)`: applies `f(x, so_far)` to each element, from the last to the first."""
sum = LibraryFunction("sum")  # noqa: A001
"""`sum(xs)`: the sum of the elements. That of an empty list is zero, if its shape is fixed."""
compose = LibraryFunction("compose")
"""`compose(f, g)`: the function `lambda x: f(g(x))`."""
