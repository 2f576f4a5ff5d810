"""Working folders in the cache. What a killed process leaves, the next one removes.

A folder is in use while a process holds the lock on a file in it, which the system frees however
the process ends.
"""

import contextlib
import fcntl
import os
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

_LOCK = ".in-use"


@contextlib.contextmanager
def scratch_folder(parent: Path) -> Iterator[Path]:
    folder = parent / f".scratch-{os.urandom(8).hex()}"
    with claimed_folder(folder):
        yield folder


@contextlib.contextmanager
def claimed_folder(folder: Path, kept_for: Path | None = None) -> Iterator[None]:
    """Makes `folder` if need be. Raises BlockingIOError if another process is using it.

    Afterwards it is removed, but after an interruption only once the file `kept_for` has gone.
    """
    with contextlib.ExitStack() as stack:
        with _guarded(folder.parent):
            _sweep(folder.parent)
            folder.mkdir(mode=0o700, exist_ok=True)
            lock = stack.enter_context((folder / _LOCK).open("ab", buffering=0))
            lock_file(lock, fcntl.LOCK_NB)
            lock.truncate(0)
            lock.write(bytes(kept_for) if kept_for else b"")
        try:
            yield
            kept_for = None
        finally:
            if not (kept_for and kept_for.exists()):
                with _guarded(folder.parent):
                    shutil.rmtree(folder, ignore_errors=True)


def clear(folder: Path) -> None:
    """Removes the files of a claimed folder."""
    for file in folder.iterdir():
        if file.name != _LOCK:
            file.unlink()


def _sweep(parent: Path) -> None:
    for path in parent.glob(f"*/{_LOCK}"):
        with contextlib.suppress(OSError), path.open("r+b") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            if not (kept_for := lock.read()) or not Path(os.fsdecode(kept_for)).exists():
                shutil.rmtree(path.parent)


@contextlib.contextmanager
def _guarded(parent: Path) -> Iterator[None]:
    """Keeps a sweep from a folder that has been made and is not yet locked."""
    parent.mkdir(parents=True, exist_ok=True)
    with (parent / ".guard").open("ab") as guard:
        lock_file(guard)
        yield


def lock_file(file: BinaryIO, flags: int = 0) -> None:
    """An exclusive `flock`. On a file system without locks, each process works as if alone."""
    try:
        fcntl.flock(file, fcntl.LOCK_EX | flags)
    except BlockingIOError:
        raise
    except OSError:
        pass
