"""Loading a file and replacing one, with errors that name it."""

import os
from collections.abc import Callable
from typing import TypeAlias, TypeVar

from lissom import _core
from lissom.errors import Error, LoadError

PathLike: TypeAlias = str | os.PathLike[str]
T = TypeVar("T")


def cache_folder() -> str:
    usual = os.environ.get("XDG_CACHE_HOME") or "~/.cache"
    return os.path.expanduser(os.environ.get("LISSOM_CACHE") or f"{usual}/lissom")  # noqa: PTH111


def read_mapped(path: PathLike, read: Callable[[_core.Image], T]) -> T:
    name = _file_name(path, LoadError)
    try:
        return read(_core.Image.of_file(os.fsencode(name)))
    except LoadError as error:
        raise LoadError(f"cannot load {name!r}: {error}") from None


def write_atomically(path: PathLike, *pieces: memoryview) -> None:
    """A reader sees the old file or the new one, and one that has the old one loaded keeps it."""
    # A process that only loads should not pay for importing pathlib.
    from lissom.runtime.atomic_replace import replace_file

    name = _file_name(path, Error)
    try:
        replace_file(name, pieces)
    except OSError as error:
        raise Error(f"cannot save {name!r}: {error.strerror}") from error


def _file_name(path: PathLike, error_type: type[Error]) -> str:
    try:
        name = os.fsdecode(path)
    except TypeError:
        raise error_type(f"expected the path of a file, not {type(path).__name__}") from None
    if not name or "\0" in name:
        raise error_type(f"{name!r:.60} is not a valid path")
    return name
