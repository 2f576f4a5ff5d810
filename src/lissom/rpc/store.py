"""A device's executables, by their SHA-256, within a limit on their bytes.

Several processes share the folder. Each holds a lock on the files that it uses, which ends with the
process. So a file without one can be evicted, and an upload without one has been abandoned.
"""

import fcntl
import hashlib
import os
import re
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from lissom import _core
from lissom.errors import LoadError
from lissom.rpc.errors import RemoteError
from lissom.runtime.executable import Executable

_DIGEST = "[0-9a-f]{64}"
_COMPLETE, _PARTIAL = ".lsm", ".partial"


@dataclass(frozen=True)
class StoredExecutable:
    """An executable in the store. Its file is not evicted while this object exists."""

    executable: Executable
    file: BinaryIO

    @classmethod
    def read(cls, file: BinaryIO) -> "StoredExecutable":
        image = _core.Image.of_file(os.fsencode(file.name))
        return cls(Executable(_core.Module.from_image(image)), file)


@dataclass(frozen=True)
class Store:
    folder: Path
    max_upload_bytes: int
    max_stored_bytes: int

    def find(self, digest: str) -> StoredExecutable | None:
        path = self.path(digest)
        with _lock_folder(self.folder):
            try:
                file = path.open("rb")
            except FileNotFoundError:
                return None
            fcntl.flock(file, fcntl.LOCK_SH)
            path.touch()
        try:
            return StoredExecutable.read(file)
        except LoadError:  # the stored copy is damaged, so the client must send it again
            file.close()
            path.unlink(missing_ok=True)
            return None

    def begin(self, digest: str, size: int) -> "Upload":
        destination = self.path(digest)
        if not isinstance(size, int) or size <= 0:
            raise RemoteError(f"an upload cannot have {size!r:.60} bytes")
        if size > (limit := min(self.max_upload_bytes, self.max_stored_bytes)):
            raise RemoteError(
                f"an upload of {size:,} bytes is over the server's limit of {limit:,}"
            )
        with _lock_folder(self.folder):
            self._make_room(size)
            partial = self.folder / (os.urandom(32).hex() + _PARTIAL)
            partial.touch(0o600, exist_ok=False)  # other users may be able to list the folder
            file = partial.open("wb", buffering=0)
            fcntl.flock(file, fcntl.LOCK_SH)
            upload = Upload(file, destination, size)
            file.truncate(size)  # reserves its full size against the limit
        return upload

    def sweep(self) -> None:
        """Removes the uploads that were abandoned."""
        with _lock_folder(self.folder):
            self._make_room(0)

    def path(self, digest: str) -> Path:
        if not isinstance(digest, str) or not re.fullmatch(_DIGEST, digest):
            raise RemoteError(f"{digest!r:.80} is not a SHA-256 digest")
        return self.folder / (digest + _COMPLETE)

    def _make_room(self, wanted: int) -> None:
        """Evicts the least recently used files, but none if that could not free enough space."""
        total, idle = 0, []
        for path in self.folder.iterdir():
            if path.suffix in (_COMPLETE, _PARTIAL) and re.fullmatch(_DIGEST, path.stem):
                with suppress(FileNotFoundError):
                    status, is_idle = path.stat(), _is_idle(path)
                    if is_idle and path.suffix == _PARTIAL:
                        path.unlink()
                        continue
                    total += status.st_size
                    idle += [(status.st_mtime_ns, status.st_size, path)] if is_idle else []
        in_use = total - sum(size for _, size, _ in idle)
        if wanted and in_use + wanted > self.max_stored_bytes:
            raise RemoteError(
                f"the server has no room for {wanted:,} bytes: "
                f"{in_use:,} of its {self.max_stored_bytes:,} are in use"
            )
        for _, size, path in sorted(idle):
            if total + wanted > self.max_stored_bytes:
                path.unlink(missing_ok=True)
                total -= size


@contextmanager
def _lock_folder(folder: Path) -> Iterator[None]:
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        if os.fstat(descriptor).st_mode & stat.S_IWOTH:
            raise RemoteError(
                f"refusing to keep native code in '{folder}', where every user may write"
            )
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


def _is_idle(path: Path) -> bool:
    with path.open("rb") as file, suppress(BlockingIOError):
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        return True
    return False


class Upload:
    def __init__(self, file: BinaryIO, destination: Path, size: int) -> None:
        self._file, self._destination, self._size = file, destination, size
        self._digest = hashlib.sha256()

    def write(self, part: memoryview) -> None:
        if self._file.tell() + len(part) > self._size:
            raise RemoteError(
                f"the upload has more than the {self._size:,} bytes that it announced"
            )
        self._digest.update(part)
        try:
            while part:
                part = part[self._file.write(part) :]
        except OSError as error:
            raise RemoteError(f"the server cannot store the upload: {error.strerror}") from None

    def finish(self) -> StoredExecutable:
        if (count := self._file.tell()) < self._size:
            raise RemoteError(f"the upload was cut off: it has {count:,} of {self._size:,} bytes")
        if self._digest.hexdigest() != self._destination.stem:
            raise RemoteError("the upload is damaged: its digest does not match its contents")
        # Loading has to copy a file that is still open for writing.
        with self._file:
            self._file = Path(self._file.name).open("rb")  # noqa: SIM115
            fcntl.flock(self._file, fcntl.LOCK_SH)
        try:
            stored = StoredExecutable.read(self._file)
        except LoadError as error:
            raise LoadError(f"cannot load the upload: {error}") from None
        with _lock_folder(self._destination.parent):
            # Another session may have sent the same meanwhile, and be using that file.
            if not self._destination.exists():
                Path(self._file.name).rename(self._destination)
        return stored

    def __del__(self) -> None:
        Path(self._file.name).unlink(missing_ok=True)
