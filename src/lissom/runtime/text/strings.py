"""Tensors of strings, which the VM holds as int32 ids. Equal strings have equal ids."""

from collections.abc import Iterable, Sequence
from itertools import compress, islice, repeat
from operator import countOf
from typing import Any

import numpy as np

from lissom.errors import InputError
from lissom.runtime.inputs import Array

ID = np.dtype(np.int32)
UNKNOWN = -1
"""The id of any string outside the vocabulary, where a model has no use for its characters."""
GAP = 0xFF
"""It ends each token in a vector of bytes, as no UTF-8 holds it."""

_MANY = 100
"""From this many strings on, NumPy's loops are faster than Python's."""


def decoded(raw: bytes) -> str:
    """Bytes that are not UTF-8 still give a string of their own."""
    return raw.decode(errors="surrogateescape")


def token_bytes(text: str) -> bytes:
    """UTF-8, extended so that all strings differ in their bytes."""
    return text.encode("utf-8", "surrogatepass")


def as_strings(value: object) -> Array:
    """`value` as an array of `str` objects. As in ONNX Runtime, any object stands for its `str`."""
    is_python_value = isinstance(value, list | tuple | str)
    array = np.asanyarray(value, object if is_python_value else None)
    if array.dtype.kind not in "OUST" and array.dtype != f"V{array.itemsize}":
        raise InputError(f"has dtype {array.dtype}, but must hold strings")
    if not is_python_value and not hasattr(value, "__array__"):
        raise InputError(f"must be an array or a list of strings, not {type(value).__name__}")
    if np.any(getattr(array, "mask", False)):
        raise InputError("has masked elements, which have no value: pass its filled(...)")
    items = np.asarray(array).ravel().tolist()
    if is_python_value and any(isinstance(item, list | tuple | np.ndarray) for item in items):
        raise InputError("has rows of different lengths")
    return object_array(list(map(decoded if array.dtype.kind in "SV" else str, items)), array.shape)


def object_array(strings: Sequence[str], shape: Sequence[int]) -> Array:
    return np.fromiter(strings, object, len(strings)).reshape(shape)


class Vocabulary:
    """A model's own strings, which have the lowest ids."""

    def __init__(self, strings: list[str]) -> None:
        self.strings, self.array = strings, object_array(strings, [len(strings)])
        self.ids = dict(zip(strings, range(len(strings)), strict=True))
        numbers = np.arange(len(strings) + _MANY, dtype=ID)
        self.singles = {rank: numbers.reshape(-1, *[1] * rank) for rank in (1, 2)}
        """By rank and id, a tensor of only that id. Taking one is much faster than making one."""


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
        if type(value) is not np.ndarray or value.dtype.kind not in "OU":
            value = as_strings(value)
        if value.size == 1 and type(text := value.item()) is str:
            vocabulary, added = self._vocabulary, self._added
            if (number := vocabulary.ids.get(text)) is None:
                number = added.setdefault(text, len(vocabulary.ids) + len(added))
            if len(added) < _MANY and (singles := vocabulary.singles.get(value.ndim)) is not None:
                single: Array = singles[number]
                return single
        items = value.ravel().tolist()
        if countOf(map(type, items), str) < len(items):
            items = [*map(str, items)]
        return self.ids(items).reshape(value.shape)

    def ids(self, texts: Iterable[str]) -> Array:
        known, added, strings = self._vocabulary.ids, self._added, [*texts]
        first = len(known)
        if len(strings) < _MANY:
            ids = [
                known[x] if x in known else added.setdefault(x, first + len(added)) for x in strings
            ]
            return np.array(ids, ID)
        array = np.fromiter(map(known.get, strings, repeat(UNKNOWN)), ID, len(strings))
        if not (is_new := array == UNKNOWN).any():
            return array
        new = [*compress(strings, is_new.tolist())]
        for text in dict.fromkeys(new):
            added.setdefault(text, first + len(added))
        array[is_new] = np.fromiter(map(added.__getitem__, new), ID, len(new))
        return array

    def decode(self, ids: Array) -> Array:
        """A new array of `str` objects."""
        known, added = self._vocabulary.array, self._added
        if ids.ndim:
            try:
                return known.take(ids)
            except IndexError:  # Some are not the model's own.
                pass
        if ids.size > max(_MANY, len(added)):
            strings = known.take(ids, mode="clip")
            is_new = ids >= len(known)
            strings[is_new] = object_array([*added], [len(added)])[ids[is_new] - len(known)]
            return strings
        return object_array(self.strings(ids), ids.shape)

    def strings(self, ids: Array) -> list[str]:
        """In row-major order."""
        known, listed = self._vocabulary.strings, self._listed
        if new := len(self._added) - len(listed):
            listed += reversed([*islice(reversed(self._added), new)]) if listed else self._added
        first = len(known)
        return [known[n] if n < first else listed[n - first] for n in ids.ravel().tolist()]
