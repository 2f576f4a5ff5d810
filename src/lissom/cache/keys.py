"""Digests of values, and of the software and hardware that decide what the compiler produces."""

import contextlib
import functools
import importlib.util
import os
import sys
import time
from collections.abc import Iterable, Iterator

import numpy as np
from blake3 import blake3

from lissom import _core, _version
from lissom.runtime import cpus

_PACKAGE = os.path.dirname(_version.__file__)
_SOURCE_SUFFIXES = (".py", ".lir")
_DEPENDENCIES = ("llvmlite", "ml_dtypes", "numpy", "onnx", "torch")
_CPU_FIELDS = ("vendor_id", "cpu family", "model", "stepping", "flags", "CPU implementer")


class NoDigestError(TypeError):
    """A value of a type whose meaning `digest` cannot see all of, such as a subclass."""


def digest(*parts: object) -> bytes:
    """32 bytes that are the same in every process, and differ for values that differ in any way.

    A part is None, a number, a string, bytes, a NumPy array, or a tuple, list, dict or frozenset of
    those. The order of a dict counts.
    """
    hasher = blake3()
    _add(hasher, parts)
    return hasher.digest()


def digest_of_pieces(pieces: Iterable[memoryview]) -> bytes:
    """Depends on the bytes alone, and not on where they are cut."""
    hasher = blake3()
    for piece in pieces:
        hasher.update(piece)
    return hasher.digest()


def _add(hasher: blake3, value: object) -> None:
    kind = type(value)
    if value is None or kind in (bool, int, str):
        hasher.update(f"{value!a},".encode())
    elif isinstance(value, bytes):
        hasher.update(b"b%d:" % len(value)).update(value)
    elif isinstance(value, memoryview) and (value.format, value.strides) == ("B", (1,)):
        hasher.update(b"m%d:" % len(value)).update(value)
    elif isinstance(value, tuple | list):
        hasher.update(b"%c%d:" % (b"[" if isinstance(value, list) else b"(", len(value)))
        for item in value:
            _add(hasher, item)
    elif kind is dict and isinstance(value, dict):
        _add(hasher.update(b"{"), list(value.items()))
    elif isinstance(value, frozenset):
        _add(hasher.update(b"s"), sorted(map(digest, value)))
    elif kind in (float, np.ndarray) or isinstance(value, np.generic):
        array = np.asarray(value, order="C")
        if array.dtype.hasobject:
            raise NoDigestError("an array of objects")
        _add(hasher, (kind.__name__, str(array.dtype), array.shape))
        hasher.update(array.reshape(-1).view(np.uint8).data)
    else:
        raise NoDigestError(kind.__name__)


def source_digest() -> bytes:
    """Covers Lissom's own source and native core, and the versions of what it compiles with.

    If a file was written since Lissom was imported, this process may run either version of it. The
    digest is then random, so that nothing is shared with other processes.
    """
    return _installation()[0]


def is_source_unchanged() -> bool:
    """Whether all that this process has imported so far is what `source_digest` stands for."""
    return _is_unchanged(len(sys.modules))


@functools.lru_cache(maxsize=1)
def _is_unchanged(_modules: int) -> bool:
    """New code only comes with an import, so the answer holds until there is one."""
    with contextlib.suppress(OSError):
        changes = [os.stat(path).st_ctime_ns for _, path in _installed_files()]
        return _installation()[1] == (_dependency_versions(), changes)
    return False


@functools.cache
def _installation() -> tuple[bytes, object]:
    """The digest, and the versions and change times that it was computed from."""
    versions, changes = _dependency_versions(), []
    hasher = blake3(digest(sys.version, versions))
    try:
        for name, path in _installed_files():
            with open(path, "rb", buffering=0) as file:
                content = file.readall()
                hasher.update(f"{name!a} {len(content)}:".encode()).update(content)
                changes.append(os.fstat(file.fileno()).st_ctime_ns)
    except OSError:  # as in a frozen application
        return os.urandom(32), None
    now = time.time_ns()
    if any(_version.IMPORTED_NS < changed <= now for changed in changes):
        return os.urandom(32), None
    return hasher.digest(), (versions, changes)


def _installed_files() -> list[tuple[str, str]]:
    return [*_source_files(_PACKAGE, ""), ("core", _core.__file__)]


def _source_files(folder: str, prefix: str) -> Iterator[tuple[str, str]]:
    entries = sorted(os.scandir(folder), key=lambda entry: entry.name)
    if not prefix and not any(entry.name == "__init__.py" for entry in entries):
        raise FileNotFoundError("Lissom is installed without its source")
    for entry in entries:
        if entry.name.endswith(_SOURCE_SUFFIXES):
            yield prefix + entry.name, entry.path
        elif entry.is_dir(follow_symlinks=False) and entry.name not in ("__pycache__", "native"):
            yield from _source_files(entry.path, f"{prefix}{entry.name}/")


def _dependency_versions() -> list[str]:
    """The names of their metadata folders. `importlib.metadata` takes longer than a whole hit."""
    listing = functools.cache(os.listdir)
    versions = []
    for package in _DEPENDENCIES:
        spec = None
        with contextlib.suppress(ImportError, ValueError):
            spec = importlib.util.find_spec(package)
        if spec and spec.origin and os.path.isfile(spec.origin):
            names = listing(os.path.dirname(os.path.dirname(spec.origin)))
            prefixes = f"{package}-", f"{package}_weekly-"
            found = [x for x in names if x.startswith(prefixes) and x.endswith("-info")]
            versions += sorted(found) or [f"{spec.origin} {os.stat(spec.origin).st_mtime_ns}"]
    return versions


@functools.cache
def host_digest() -> bytes:
    """Covers all that the target `host` is derived from."""
    fields = [cpus.read_cpuinfo(name) for name in _CPU_FIELDS]
    host = cpus.describe_host()
    return digest(fields, host["target"], host["offers"], host["processor"], cpus.l2_bytes())
