"""Pickles the native core's modules as the bytes of their files."""

import copyreg
import pickle
from collections.abc import Callable, Iterable
from contextlib import suppress

from lissom import _core
from lissom.runtime import container, parts


def importable(classes: Iterable[type]) -> tuple[type, ...]:
    """The classes that pickle can find by name. One defined inside a function is left out."""
    found = []
    for cls in classes:
        with suppress(pickle.PicklingError, AttributeError):
            pickle.dumps(cls)
            found.append(cls)
    return tuple(found)


def _reduce(module: _core.Module) -> tuple[Callable[..., _core.Module], tuple[bytes, bytes | None]]:
    late = module.late_image()
    if late is None:
        return _restore, (b"".join(parts.file_pieces(module)), None)
    return _restore, (bytes(module), bytes(late))


def _restore(image: bytes, late: bytes | None) -> _core.Module:
    if image.startswith(_core.MAGICS["library"]):
        return _core.Module.from_library(container.image_of(image))
    module = _core.Module.from_image(container.image_of(image))
    return module if late is None else module.with_late_constants(container.image_of(late))


copyreg.pickle(_core.Module, _reduce)
