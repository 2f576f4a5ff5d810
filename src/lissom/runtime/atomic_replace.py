"""Replaces a file atomically, by writing a temporary file (a draft) beside it and renaming that.

Where the file system supports O_TMPFILE, a draft has no name until it is complete, so a killed
process leaves nothing behind. Its writer also holds a lock on it. A named draft without a lock has
been abandoned, and the next save in that folder removes it.
"""

import errno
import fcntl
import os
import re
import stat
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from lissom import _core

_DRAFT_NAME = re.compile(r"\.lissom-[0-9a-f]{16}\.draft")
_ACL = "system.posix_acl_access"
_NO_ACL = (errno.ENODATA, errno.EOPNOTSUPP)


def replace_file(name: str, pieces: Iterable[memoryview]) -> None:
    """An existing file keeps its permissions, and a new one follows the umask."""
    path = Path(os.path.realpath(name))
    try:
        old = path.stat()
    except FileNotFoundError:
        old = None
    # A rename would put a regular file in the place of a device such as /dev/null.
    if old and not stat.S_ISREG(old.st_mode):
        raise OSError(0, "it exists and is not a regular file")
    with new_draft(path.parent, old.st_mode & 0o600 if old else 0o666) as draft:
        draft.write(pieces)
        if old:
            _copy_permissions(path, old, draft.descriptor)
        os.fsync(draft.descriptor)
        draft.publish(path)


class Draft:
    def __init__(self, path: Path, descriptor: int) -> None:
        self._path, self.descriptor = path, descriptor

    def write(self, pieces: Iterable[memoryview]) -> None:
        """Writes all the contents, in whole huge pages, so that the page cache can hold it so."""
        pending = bytearray()
        for piece in pieces:
            head = -len(pending) % _core.HUGE_PAGE
            pending += piece[:head]
            if len(piece) >= head:
                tail = len(piece) - (len(piece) - head) % _core.HUGE_PAGE
                self._write_all(memoryview(pending))
                self._write_all(piece[head:tail])
                pending = bytearray(piece[tail:])
        self._write_all(memoryview(pending))

    def _write_all(self, contents: memoryview) -> None:
        while contents:
            contents = contents[os.write(self.descriptor, contents) :]

    def publish(self, path: Path | str) -> None:
        """Gives the file its name, anywhere on the same file system."""
        if not self._path.exists():
            # Only with a `src_dir_fd` does Python ask the system to follow the link.
            os.link(_proc_link(self.descriptor), self._path, src_dir_fd=self.descriptor)
        self._path.replace(path)


@contextmanager
def new_draft(folder: Path | str, mode: int) -> Iterator[Draft]:
    """A file that is removed unless it has been published."""
    path = Path(folder, f".lissom-{os.urandom(8).hex()}.draft")
    _remove_abandoned_drafts(path.parent)
    with ExitStack() as cleanup:
        cleanup.callback(_remove, path)
        descriptor = _open_unnamed(path.parent, mode)
        if descriptor is None:
            descriptor = _open_named(path, mode)
        cleanup.callback(os.close, descriptor)
        yield Draft(path, descriptor)


def _open_unnamed(folder: Path, mode: int) -> int | None:
    """None where that is not possible, as on NFS or without /proc."""
    try:
        descriptor = os.open(folder, os.O_WRONLY | os.O_TMPFILE, mode)
    except OSError:
        return None
    if not _proc_link(descriptor).exists():
        os.close(descriptor)
        return None
    _lock(descriptor)
    return descriptor


def _open_named(draft: Path, mode: int) -> int:
    while True:
        descriptor = os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode)
        _lock(descriptor)
        if draft.exists():  # if not, another save removed it before it was locked
            return descriptor
        os.close(descriptor)


def _proc_link(descriptor: int) -> Path:
    return Path(f"/proc/self/fd/{descriptor}")


def _lock(descriptor: int) -> None:
    with suppress(OSError):  # on a file system without locks, no one removes drafts either
        fcntl.flock(descriptor, fcntl.LOCK_EX)


def _remove(draft: Path) -> None:
    with suppress(OSError):
        draft.unlink()


def _remove_abandoned_drafts(folder: Path) -> None:
    try:
        names = os.listdir(folder)  # noqa: PTH208  (a Path for each file of a large folder is slow)
    except OSError:
        return
    for name in filter(_DRAFT_NAME.fullmatch, names):
        with suppress(OSError):
            descriptor = os.open(folder / name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
            try:
                fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
                _remove(folder / name)
            finally:
                os.close(descriptor)


def _copy_permissions(path: Path, old: os.stat_result, draft: int) -> None:
    """Gives the draft the file's owner, group, access control list and mode, as far as allowed."""
    for owner, group in ((-1, old.st_gid), (old.st_uid, -1)):
        with suppress(OSError):
            os.fchown(draft, owner, group)
    mode, acl = stat.S_IMODE(old.st_mode), _acl_of(path)
    if os.fstat(draft).st_gid != old.st_gid:
        # The new file has another group, which must get no more rights than everyone had.
        everyone = 0 if acl else mode >> 3 & mode & stat.S_IRWXO
        mode, acl = mode & stat.S_IRWXU | everyone << 3 | everyone, None
    if acl:
        os.setxattr(draft, _ACL, acl)
    elif _acl_of(draft):  # inherited from the folder
        os.removexattr(draft, _ACL)
    with suppress(PermissionError):  # some file systems, such as FAT, have one mode for all files
        os.fchmod(draft, mode)


def _acl_of(file: Path | int) -> bytes | None:
    try:
        return os.getxattr(file, _ACL)
    except OSError as error:
        if error.errno not in _NO_ACL:
            raise
        return None
