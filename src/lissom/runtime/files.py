"""Saving and loading executables and libraries."""

from lissom import _core
from lissom.errors import Error
from lissom.runtime import parts
from lissom.runtime.executable import Executable
from lissom.runtime.library import Library
from lissom.runtime.paths import PathLike, read_mapped, write_atomically

EXECUTABLE_SUFFIX = ".lsm"


def load(path: PathLike) -> Executable:
    """Loads a `.lsm` file and checks every byte of it.

    The file holds native code: trust it as you would a shared library. Later writes to the file do
    not change the executable.

    Raises:
        LoadError: The file is missing, is not an executable, is damaged or is of another version.
    """
    return Executable(read_mapped(path, _core.Module.from_image))


def save(exe: Executable, path: PathLike) -> None:
    """Writes an executable to a `.lsm` file, atomically.

    A reader sees the old file or the new one, and a process that has the old one loaded keeps it.
    The file keeps its permissions. Late-bound constants are left out, unless they have been loaded
    back.

    Raises:
        Error: The file cannot be written.
    """
    if not isinstance(exe, Executable):
        raise Error(f"save takes an Executable and then a path, not {type(exe).__name__}")
    write_atomically(path, *parts.file_pieces(exe._module))


def load_module(path: PathLike) -> Library:
    """Reads what `Library.export_library` wrote, for `Executable.load_exec`.

    Raises:
        LoadError: The file is missing, is not a library, is damaged or is of another version.
    """
    return Library(read_mapped(path, _core.Module.from_library))


def starts_like_executable(path: PathLike) -> bool:
    magic = _core.MAGICS["executable"]
    with open(path, "rb") as file:  # noqa: PTH123  (a process that only loads needs no pathlib)
        return file.read(len(magic)) == magic
