"""Keeps large constants in files of their own, by content, so that executables share them.

A compilation writes one file, with those of its constants that this process has not mapped yet.
"""

import weakref
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from typing import NamedTuple

from lissom import _core
from lissom.cache import store
from lissom.cache.keys import digest
from lissom.errors import LoadError

_MAX_WASTE = 16
"""A constant is not taken from a file that is this many times larger than all of its model's, since
each start would check that whole file."""


class WeightIndex(NamedTuple):
    """Describes a file of weights, which itself holds nothing but their bytes."""

    key: bytes
    size: int
    checksum: int
    offsets: dict[bytes, int]
    """By each constant's digest."""


class WeightFile:
    """Later executables can share its constants for as long as this object lives."""

    def __init__(self, image: _core.Image, index: WeightIndex) -> None:
        self.image, self.index = image, index
        _mapped[index.key] = self

    def keep_in_cache(self) -> None:
        """Marks the file as used, and writes it again if it is no longer there."""
        with suppress(OSError), store.open_entry("weights", self.index.key):
            return
        with suppress(OSError, LoadError), store.new_entry(self.index.size) as entry:
            entry.write([memoryview(self.image)])
            entry.commit("weights", self.index.key)


_mapped = weakref.WeakValueDictionary[bytes, WeightFile]()


def mapped_weights(model_bytes: int) -> dict[bytes, WeightFile]:
    """By digest, the constants in this process that a model of that size may share."""
    files = [file for reference in _mapped.valuerefs() if (file := reference())]
    return {
        name: file
        for file in reversed(files)
        if file.index.size <= _MAX_WASTE * model_bytes
        for name in file.index.offsets
    }


def find_weights(
    digests: Collection[bytes], indices: Iterable[WeightIndex], model_bytes: int
) -> dict[bytes, WeightFile] | None:
    """Each constant's file: one that is mapped already, or else one of `indices`, if intact."""
    found = mapped_weights(model_bytes)
    for index in indices:
        if missing := (index.offsets.keys() & digests) - found.keys():
            if (file := _open(index)) is None:
                return None
            found |= dict.fromkeys(missing, file)
    return {name: found[name] for name in digests}


def _open(index: WeightIndex) -> WeightFile | None:
    with suppress(OSError, LoadError), store.open_entry("weights", index.key) as file:
        image = _core.Image.of_descriptor(file.fileno())
        if (len(memoryview(image)), image.checksum()) == (index.size, index.checksum):
            return WeightFile(image, index)
        store.remove("weights", index.key)
    return None


def write_weights(
    constants: Iterable[tuple[bytes, memoryview]], most_bytes: int, *, in_memory: bool
) -> WeightFile | None:
    """Lays out constants, each given with its digest. None if there are none.

    Unless `in_memory`, they go straight to the cache, and `OSError` is raised if they cannot.
    """
    offsets: dict[bytes, int] = {}

    def pieces() -> Iterator[memoryview]:
        size = 0
        for name, data in constants:
            offsets[name], padding = size, -len(data) % _core.ALIGNMENT
            size += len(data) + padding
            yield from (data, memoryview(bytes(padding)))

    if in_memory:
        image, size = _core.Image.of_size(most_bytes), 0
        for piece in pieces():
            memoryview(image)[size : (size := size + len(piece))] = piece
        key = digest(offsets, most_bytes)
    else:
        with store.new_entry(most_bytes) as entry:
            entry.write(pieces())
            key = digest(offsets)
            if offsets:
                entry.commit("weights", key)
        if not offsets:
            return None
        with store.open_entry("weights", key) as file:
            image = _core.Image.of_descriptor(file.fileno())
    index = WeightIndex(key, len(memoryview(image)), image.checksum(), offsets)
    return WeightFile(image, index) if offsets else None
