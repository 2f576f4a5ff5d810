"""Immutable records that check their fields, whether those come from Python, TOML or JSON."""

from __future__ import annotations

import contextlib
import dataclasses
import difflib
import functools
import os
import sys
import types
import typing
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Set
from numbers import Integral, Real
from typing import Any, Literal, Self, TypeVar

from lissom.errors import Error

V = TypeVar("V")

_LISTED_CHOICES = 12
_TYPO_LIKENESS = 0.88
_NAMES = {str: "a string", int: "an integer", float: "a number", bool: "true or false"}


def unknown(kind: str, name: object, choices: Iterable[str]) -> Error:
    known = list(dict.fromkeys(choices))
    if not known:
        return Error(f"unknown {kind} {name!r}: there is none")
    nearest = max(
        known, key=lambda x: difflib.SequenceMatcher(None, f"{name}".lower(), x.lower()).ratio()
    )
    listed = f" There are {', '.join(map(repr, known))}." * (1 < len(known) <= _LISTED_CHOICES)
    return Error(f"unknown {kind} {name!r}: the nearest is {nearest!r}.{listed}")


def pick(kind: str, name: object, choices: Iterable[str]) -> str:
    """In any letter case, unless that would be ambiguous."""
    known = list(dict.fromkeys(choices))
    if isinstance(name, str):
        alike = [x for x in known if x.casefold() == name.strip().casefold()]
        if name in known or len(alike) == 1:
            return name if name in known else alike[0]
    raise unknown(kind, name, known)


def refuse_typo(kind: str, name: str, choices: Sequence[str]) -> None:
    """For a field that takes any text, since it may describe a platform that Lissom lacks."""
    if name not in choices and difflib.get_close_matches(name, choices, cutoff=_TYPO_LIKENESS):
        raise unknown(kind, name, choices)


@contextlib.contextmanager
def within(place: str) -> Iterator[None]:
    try:
        yield
    except Error as error:
        raise Error(f"{place}: {error}") from None


class FrozenMap(Mapping[str, V]):
    def __init__(self, items: Iterable[tuple[str, V]] = ()) -> None:
        self._items = dict(items)

    def __getitem__(self, key: str) -> V:
        return self._items[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._items)

    def __len__(self) -> int:
        return len(self._items)

    def __hash__(self) -> int:
        return hash(frozenset(self._items.items()))

    def __repr__(self) -> str:
        return repr(self._items)


class Form:
    """The base of frozen dataclasses. Sequences become tuples, and a lone item stands for one."""

    def __post_init__(self) -> None:
        for name, hint in _hints(type(self)).items():
            self._set(name, convert(hint, getattr(self, name), name))
        self._finish()

    def _finish(self) -> None:
        """Checks what the types cannot say."""

    def _set(self, name: str, value: object) -> None:
        object.__setattr__(self, name, value)

    @classmethod
    def _of(cls, value: object) -> Self:
        if isinstance(value, cls):
            return value
        if not isinstance(value, Mapping):
            raise Error(f"expected {cls.__name__}, or a table of its fields, not {value!r:.60}")
        check_keys(value, _hints(cls))
        for field in _fields(cls):
            if _default(field) is dataclasses.MISSING and field.name not in value:
                raise Error(f"the key {field.name!r} is missing")
        return cls(**value)


def check_keys(table: Mapping[str, object], keys: Iterable[str]) -> None:
    known = list(keys)
    for key in table:
        if key not in known:
            raise unknown("key", key, known)


def plain(value: Any, *, leave_out: Sequence[str] | None = None) -> Any:
    """For JSON. With `leave_out`, those fields go, and so do all that have their defaults."""
    if isinstance(value, Form):
        fields = [(x, getattr(value, x.name)) for x in _fields(type(value))]
        if leave_out is not None:
            fields = [(x, v) for x, v in fields if x.name not in leave_out and v != _default(x)]
        value = {field.name: item for field, item in fields}
    if isinstance(value, Mapping):
        return {key: plain(item, leave_out=leave_out) for key, item in value.items()}
    if isinstance(value, tuple | list):
        return [plain(item, leave_out=leave_out) for item in value]
    return value


def convert(hint: Any, value: Any, name: str) -> Any:
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if origin in (types.UnionType, typing.Union):
        if value is None and type(None) in arguments:
            return None
        *others, last = (x for x in arguments if x is not type(None))
        for other in others:
            with contextlib.suppress(Error):
                return convert(other, value, name)
        return convert(last, value, name)
    if origin is Literal:
        return pick(name.replace("_", " "), value, arguments)
    if origin is Sequence:
        is_many = isinstance(value, Iterable) and not isinstance(value, str | bytes | Mapping)
        items = sorted(value, key=str) if isinstance(value, Set) else value if is_many else [value]
        return tuple(convert(arguments[0], item, name) for item in items)
    if origin is Mapping:
        if not isinstance(value, Mapping) or not all(isinstance(key, str) for key in value):
            raise Error(f"{name} must be a table by name, not {value!r:.60}")
        return FrozenMap((k, convert(arguments[1], x, f"{name}.{k}")) for k, x in value.items())
    if issubclass(hint, Form):
        with within(name):
            return hint._of(value)
    return _scalar(hint, value, name)


def _scalar(kind: type, value: Any, name: str) -> Any:
    if kind is str and isinstance(value, os.PathLike):
        return os.fsdecode(value)
    fits = isinstance(value, Integral if kind is int else Real if kind is float else kind)
    fits &= isinstance(value, bool) == (kind is bool)
    if not fits or (kind is float and not abs(value) <= sys.float_info.max):
        raise Error(f"{name} must be {_NAMES[kind]}, not {value!r:.60}")
    return kind(value)


def _fields(cls: Any) -> tuple[dataclasses.Field[Any], ...]:
    return dataclasses.fields(cls)


def _default(field: dataclasses.Field[Any]) -> object:
    return field.default_factory() if callable(field.default_factory) else field.default


def _read_hints(cls: type) -> dict[str, Any]:
    hints = typing.get_type_hints(cls)
    return {field.name: hints[field.name] for field in _fields(cls)}


_hints: Callable[[type], dict[str, Any]] = functools.cache(_read_hints)
