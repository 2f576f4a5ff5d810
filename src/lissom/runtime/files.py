"""Saving and loading `.lsm` files."""

import os
from contextlib import suppress
from typing import TypeAlias

from lissom import _core
from lissom.errors import Error, LoadError
from lissom.runtime.executable import Executable

PathLike: TypeAlias = str | os.PathLike[str]


def load(path: PathLike) -> Executable:
    """Maps a `.lsm` file and checks every byte of it.

    The file holds native code: trust it as you would a shared library. While it is in use, replace
    it with `save` or a rename, and never write into it.

    Raises:
        LoadError: The file is missing, is no executable, is damaged or is of another version.
    """
    name = _file_name(path, LoadError)
    try:
        return Executable(_core.Module.from_file(os.fsencode(name)))
    except LoadError as error:
        raise LoadError(f"cannot load {name!r}: {error}") from None


def save(exe: Executable, path: PathLike) -> None:
    """Writes an executable to a `.lsm` file, atomically.

    A reader sees the old file or the new one, and a process that has the old one loaded keeps it.
    """
    if not isinstance(exe, Executable):
        raise Error(f"save takes an Executable and then a path, not {type(exe).__name__}")
    name = _file_name(path, Error)
    try:
        _replace(name, exe._image)
    except OSError as error:
        raise Error(f"cannot save {name!r}: {error.strerror}") from error


def _file_name(path: PathLike, error_type: type[Error]) -> str:
    try:
        name = os.fsdecode(path)
    except TypeError:
        raise error_type(f"expected the path of a .lsm file, not {type(path).__name__}") from None
    if not name or "\0" in name:
        raise error_type(f"{name!r:.60} is not a valid path")
    return name


def _replace(name: str, contents: memoryview) -> None:
    from pathlib import Path  # a process that only loads should not pay for importing it

    path = Path(os.path.realpath(name))
    # A rename would put a regular file in the place of a device such as /dev/null.
    if path.exists() and not path.is_file():
        raise OSError(0, "it exists and is not a regular file")
    temporary = path.with_name(f".lissom-{os.urandom(8).hex()}.tmp")
    try:
        with temporary.open("xb", buffering=0) as file:
            # Unbuffered and whole, so that the page cache can hold the file in huge pages.
            while contents:
                contents = contents[file.write(contents) :]
            os.fsync(file.fileno())
        temporary.replace(path)
    except BaseException:
        with suppress(OSError):
            temporary.unlink()
        raise
