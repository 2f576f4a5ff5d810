"""Whole executables. An entry has the code and the small constants, and names the large ones."""

from __future__ import annotations

import pickle
from collections.abc import Callable
from typing import TYPE_CHECKING, Generic, NamedTuple, TypeVar

from lissom import _core
from lissom.cache import store
from lissom.cache.keys import digest, source_digest
from lissom.cache.weights import WeightFile, WeightIndex, find_weights
from lissom.garbage import rare_collections
from lissom.runtime import container
from lissom.runtime.executable import Executable

if TYPE_CHECKING:
    from lissom.cache.packing import WeightPacker
    from lissom.runtime.program import Program

Extra = TypeVar("Extra")


class Built(NamedTuple, Generic[Extra]):
    program: Program
    extra: Extra
    """What else the caller needs on a hit. It is pickled."""
    is_cacheable: bool = True
    """False if the key does not cover all that the program was made from."""


class _Entry(NamedTuple, Generic[Extra]):
    image: bytes
    """An executable whose large constants are late-bound."""
    digests: list[bytes]
    """Those constants, in their order."""
    weight_bytes: int
    indices: list[WeightIndex]
    extra: Extra


def cached_executable(
    key: Callable[[], bytes], build: Callable[[WeightPacker], Built[Extra]]
) -> tuple[Executable, Extra]:
    """The executable that is stored for the key, or else a new one, which is then stored.

    Processes and threads that ask together build once. `key` is called again after a build, which
    is not stored if its inputs have changed meanwhile. The user's classes are not kept.
    """
    before = key()
    name = digest(source_digest(), before)
    found: tuple[Executable, Extra] | None
    if found := _load(name):
        return found
    from lissom.cache.locks import building
    from lissom.cache.packing import WeightPacker
    from lissom.reporting import progress

    with progress.shown(), building(name), rare_collections():
        if found := _load(name):
            return found
        progress.report("reading the model")
        with WeightPacker() as packer:
            built = build(packer)
            module, digests, weight_bytes, files = packer.finish(built.program)
        if built.is_cacheable and key() == before:
            used = set(files.values())
            for file in used:
                file.keep_in_cache()
            indices = [file.index for file in used]
            entry = _Entry(bytes(module), digests, weight_bytes, indices, built.extra)
            store.write("executables", name, pickle.dumps(entry))
    return _bound(module, digests, files), built.extra


def _load(name: bytes) -> tuple[Executable, Extra] | None:
    if (data := store.read("executables", name)) is None:
        return None
    entry: _Entry[Extra] = pickle.loads(data)
    if (files := find_weights(entry.digests, entry.indices, entry.weight_bytes)) is None:
        return None
    module = _core.Module.from_image(container.image_of(entry.image))
    return _bound(module, entry.digests, files), entry.extra


def _bound(
    module: _core.Module, digests: list[bytes], files: dict[bytes, WeightFile]
) -> Executable:
    places = [(files[name].image, files[name].index.offsets[name]) for name in digests]
    exe = Executable(module.with_shared_constants(places) if places else module)
    exe._weight_files = set(files.values())
    return exe
