"""Digests of files' contents. A large file that has not changed is read only once.

A file's status stands for its contents only if every write must show in it. Unlike mtime, ctime
cannot be set back, but it misses a second write within one tick of the clock, and a write through a
mapping to a page that is dirty already. Some file systems do not keep it at all.
"""

import os
import resource
import stat
import time
import weakref
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from blake3 import blake3

from lissom import _core
from lissom.cache import store
from lissom.cache.keys import digest
from lissom.runtime.paths import PathLike

_SMALL_BYTES = 1 << 20
"""A smaller file is read and kept, which costs little more than finding what is known of it."""
_CHUNK_BYTES = 1 << 20
_TMPFS, _NFS = 0x01021994, 0x6969
_TICK_NS, _COARSE_TICK_NS = 20_000_000, 2_000_000_000


class FileChangedError(OSError):
    """The file no longer holds what it held when it was opened."""


class FileVersion(NamedTuple):
    device: int
    inode: int
    size: int
    modified: int
    changed: int

    @classmethod
    def of(cls, x: os.stat_result) -> "FileVersion":
        return cls(x.st_dev, x.st_ino, x.st_size, x.st_mtime_ns, x.st_ctime_ns)


class FileSnapshot:
    """A file as it was when it was opened, even after it has been moved, deleted or rewritten.

    A large file is not copied. If it cannot be leased, and is then rewritten in place,
    `content` raises `FileChangedError`.
    """

    def __init__(self, path: PathLike) -> None:
        self._content: bytes | _core.Image | None = None
        with open(path, "rb", buffering=0) as file:
            status = os.fstat(file.fileno())
            self.version = FileVersion.of(status)
            if not stat.S_ISREG(status.st_mode) or status.st_size < _SMALL_BYTES:
                self._content = file.readall()
                self.digest = blake3(self._content).digest()
                return
            self._content = _core.Image.shared(file.fileno())
            self.digest = self._digest_of(file.fileno())
            if self._content is None:
                self._descriptor = os.dup(file.fileno())
                close = weakref.finalize(self, os.close, self._descriptor)
                # Most descriptors are left to the application.
                if self._descriptor > resource.getrlimit(resource.RLIMIT_NOFILE)[0] // 2:
                    self._content = bytes(self.content())
                    close()

    def content(self) -> memoryview:
        if self._content is not None:
            return memoryview(self._content)
        content = bytearray()
        for chunk in _chunks(self._descriptor):
            content += chunk
        if blake3(content).digest() != self.digest:
            store.remove("facts", digest(self.version))
            raise FileChangedError("it has changed since it was loaded")
        return memoryview(content).toreadonly()

    def release_pages(self) -> None:
        """Gives up the memory that reading `content` took."""
        if isinstance(self._content, _core.Image):
            self._content.release_pages()

    def _digest_of(self, descriptor: int) -> bytes:
        key = digest(self.version)
        is_trusted = _keeps_change_times(descriptor)
        if is_trusted and (known := store.read("facts", key)) and self._is_unchanged(descriptor):
            return known
        is_trusted = is_trusted and self._will_show_writes(descriptor)
        hasher = blake3()
        for chunk in _chunks(descriptor):
            hasher.update(chunk)
        if not self._is_unchanged(descriptor, is_moving_allowed=True):
            raise FileChangedError("it changed while it was read")
        if is_trusted and self._is_unchanged(descriptor):
            store.write("facts", key, hasher.digest())
        return hasher.digest()

    def _is_unchanged(self, descriptor: int, *, is_moving_allowed: bool = False) -> bool:
        now = FileVersion.of(os.fstat(descriptor))
        return now[:-1] == self.version[:-1] if is_moving_allowed else now == self.version

    def _will_show_writes(self, descriptor: int) -> bool:
        tick = _TICK_NS if self.version.changed % 1_000_000_000 else _COARSE_TICK_NS
        if time.time_ns() - self.version.changed < tick:
            return False
        if self._content is not None:  # Its lease proves that no one has it open for writing.
            return True
        with suppress(OSError):
            os.fdatasync(descriptor)  # Now each page is clean, and the next write to one shows.
            return True
        return False


def _keeps_change_times(descriptor: int) -> bool:
    """tmpfs misses writes through a mapping."""
    system = _core.file_system_of(descriptor)
    return system == _NFS or (_core.is_local(descriptor) and system != _TMPFS)


def _chunks(descriptor: int) -> Iterator[memoryview]:
    """Each is valid until the next."""
    buffer, offset = bytearray(_CHUNK_BYTES), 0
    while count := os.preadv(descriptor, [buffer], offset):
        yield memoryview(buffer)[:count]
        offset += count
