"""The Python classes that stand for the variants of data types.

A file holds names and no classes, so a class is known by its name and the names of its fields.
"""

import dataclasses
import keyword
from collections.abc import Mapping
from functools import cache, lru_cache
from typing import TypeAlias
from weakref import WeakSet

from lissom.errors import Error

Key: TypeAlias = tuple[str, frozenset[str]]

_registered: WeakSet[type] = WeakSet()
_latest: dict[Key, type] = {}


def register(cls: type) -> None:
    """Uses `cls` for results with its name and fields, unless their executable has a class."""
    key = key_of(cls)
    if key is None:
        raise Error(f"{cls.__name__} is not a dataclass")
    _registered.add(cls)
    _latest[key] = cls


def is_record_class(cls: object) -> bool:
    return isinstance(cls, type) and cls in _registered


@lru_cache(maxsize=1024)
def key_of(cls: type) -> Key | None:
    """The key that matches a class to a variant. None unless `cls` is a dataclass."""
    if not dataclasses.is_dataclass(cls):
        return None
    return cls.__name__, frozenset(field.name for field in dataclasses.fields(cls))


def class_for(own: Mapping[Key | None, type], key: Key, fields: tuple[str, ...]) -> type:
    """The class of a result: the executable's own, the last one registered, or a generated one."""
    return own.get(key) or _latest.get(key) or _synthesise(key[0], fields)


@cache
def _synthesise(name: str, fields: tuple[str, ...]) -> type:
    for field in fields:
        if not field.isidentifier() or keyword.iskeyword(field):
            raise Error(f"{name} has a field named {field!r}, which no Python class can have")
    cls = dataclasses.make_dataclass(name, fields, frozen=True)
    _registered.add(cls)
    return cls
