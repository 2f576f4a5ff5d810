"""Lets one process build an entry while the others that want it wait."""

import fcntl
import os
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

from lissom.cache import store
from lissom.reporting import progress

_POLL_SECONDS, _HEARTBEAT_SECONDS = 0.02, 1.0
_PATIENCE_SECONDS = 20.0
"""A holder that shows no sign of life for this long, because it is stopped, loses its lock."""


@contextmanager
def building(key: bytes) -> Iterator[None]:
    """The lock only saves work, so where it cannot be had, the body runs without it."""
    with ExitStack() as stack:
        with suppress(OSError):
            if store.size_limit():
                path = os.path.join(store.private_folder("locks"), key.hex())
                stack.enter_context(_holding(path))
        yield


@contextmanager
def _holding(path: str) -> Iterator[None]:
    owner, is_released = os.getpid(), threading.Event()
    descriptor = _acquire(path)
    heartbeat = threading.Thread(
        target=_beat, args=(descriptor, is_released), name="lissom-cache-lock", daemon=True
    )
    try:
        with suppress(RuntimeError):  # the process may be out of threads, or ending
            heartbeat.start()
        yield
    finally:
        if os.getpid() == owner:
            is_released.set()
            _remove_if_current(path, descriptor)
            fcntl.flock(descriptor, fcntl.LOCK_UN)  # a forked child may share the descriptor
            if heartbeat.is_alive():
                heartbeat.join()
        os.close(descriptor)


def _acquire(path: str) -> int:
    """The kernel frees the lock of a process that is killed."""
    while True:
        descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600)
        try:
            if _wait_for(descriptor, path) and _is_current(path, descriptor):
                return descriptor
        except BaseException:
            os.close(descriptor)
            raise
        os.close(descriptor)


def _wait_for(descriptor: int, path: str) -> bool:
    last_beat, deadline = None, 0.0
    while _is_current(path, descriptor):
        with suppress(BlockingIOError):
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return True
        if (beat := os.fstat(descriptor).st_mtime_ns) != last_beat:
            last_beat, deadline = beat, time.monotonic() + _PATIENCE_SECONDS
        elif time.monotonic() > deadline:
            os.unlink(path)
        progress.report("waiting for another compilation of this model")
        time.sleep(_POLL_SECONDS)
    return False


def _beat(descriptor: int, is_released: threading.Event) -> None:
    while not is_released.wait(_HEARTBEAT_SECONDS):
        with suppress(OSError):
            os.utime(descriptor)


def _is_current(path: str, descriptor: int) -> bool:
    """A holder removes the file as it releases the lock."""
    try:
        return os.path.samestat(os.stat(path), os.fstat(descriptor))
    except OSError:
        return False


def _remove_if_current(path: str, descriptor: int) -> None:
    if _is_current(path, descriptor):
        with suppress(OSError):
            os.unlink(path)
