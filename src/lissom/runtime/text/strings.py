"""Tensors of strings, which the VM holds as int32 ids. Equal strings have equal ids."""

from collections.abc import Sequence
from itertools import islice
from typing import Any

import numpy as np

from lissom.errors import InputError
from lissom.runtime.inputs import Array

ID = np.dtype(np.int32)


def decoded(raw: bytes) -> str:
    """Bytes that are not UTF-8 still give a string of their own."""
    return raw.decode(errors="surrogateescape")


def as_strings(value: object) -> Array:
    """`value` as an array of `str` objects. As in ONNX Runtime, any object stands for its `str`."""
    is_python_value = isinstance(value, list | tuple | str)
    array = np.asanyarray(value, object if is_python_value else None)
    if array.dtype.kind not in "OUST":
        raise InputError(f"has dtype {array.dtype}, but must hold strings")
    if not is_python_value and not hasattr(value, "__array__"):
        raise InputError(f"must be an array or a list of strings, not {type(value).__name__}")
    if np.any(getattr(array, "mask", False)):
        raise InputError("has masked elements, which have no value: pass its filled(...)")
    items = np.asarray(array).ravel().tolist()
    if is_python_value and any(isinstance(item, list | tuple | np.ndarray) for item in items):
        raise InputError("has rows of different lengths")
    return object_array(list(map(decoded if array.dtype.kind == "S" else str, items)), array.shape)


def object_array(strings: Sequence[str], shape: Sequence[int]) -> Array:
    return np.fromiter(strings, object, len(strings)).reshape(shape)


class Vocabulary:
    """A model's own strings, which have the lowest ids."""

    def __init__(self, strings: Sequence[str]) -> None:
        self.ids = dict(zip(strings, range(len(strings)), strict=True))
        self.strings = object_array(strings, [-1] if strings else [0])


class StringTable:
    """The strings of one call. Those that are not in the vocabulary are dropped with it."""

    __slots__ = ("_added", "_listed", "_vocabulary")

    def __init__(self, vocabulary: Vocabulary) -> None:
        self._vocabulary = vocabulary
        self._added: dict[str, int] = {}
        self._listed: list[str] = []
        """The keys of `_added`, as far as they have been needed by id."""

    def encode(self, value: Any) -> Array:
        """The ids for a caller's tensor of strings."""
        if type(value) is np.ndarray and value.dtype.kind in "OU":
            items = value.ravel().tolist()
            for item in items:
                if type(item) is not str:
                    break
            else:
                return self.ids(items).reshape(value.shape)
        return self.encode(as_strings(value))

    def ids(self, strings: Sequence[str]) -> Array:
        known = self._vocabulary.ids
        ids = list(map(known.get, strings))
        if None in ids:
            added, first = self._added, len(known)
            ids = [
                added.setdefault(text, first + len(added)) if number is None else number
                for number, text in zip(ids, strings, strict=True)
            ]
        return np.array(ids, ID)

    def decode(self, ids: Array) -> Array:
        """A new array of `str` objects."""
        if self._added or not ids.ndim:
            return object_array(self.strings(ids), ids.shape)
        return self._vocabulary.strings.take(ids)

    def strings(self, ids: Array) -> list[str]:
        """In row-major order."""
        known, listed = self._vocabulary.strings, self._listed
        if new := len(self._added) - len(listed):
            listed += reversed([*islice(reversed(self._added), new)])
        first = len(known)
        return [known[n] if n < first else listed[n - first] for n in ids.ravel().tolist()]
