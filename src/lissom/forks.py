"""Keeps a forked child from waiting for threads that it does not have.

A child has only the thread that forked. A lock that another thread held at that moment would stay
locked for ever, and a module that it was importing would stay half made.
"""

from __future__ import annotations

import importlib
import os
import sys
import threading
import weakref
from collections.abc import Callable
from typing import Any, Generic, TypeVar

_Value = TypeVar("_Value")


class Lock:
    """A lock that a forked child finds free. What it guards must be valid at every step."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        _locks.add(self)

    def __call__(self) -> threading.Lock:
        """For `with lock():`. Python's own lock is released even if Ctrl-C comes at once."""
        return self._lock


def barrier() -> threading.RLock:
    """A permanent lock that every fork waits for. Hold it briefly, and take no other meanwhile."""
    lock = threading.RLock()
    os.register_at_fork(
        before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release
    )
    return lock


class OwningProcess:
    """The process that made an object. A forked child must not use the object, or even close it.

    The object's threads do not exist in the child, and its sockets are shared with the parent.
    """

    def __init__(self) -> None:
        self._pid = os.getpid()

    @property
    def is_current(self) -> bool:
        return self._pid == os.getpid()


class cached_property(Generic[_Value]):  # noqa: N801
    """`functools.cached_property` without the lock that it has in Python 3.11."""

    def __init__(self, compute: Callable[[Any], _Value]) -> None:
        self._compute, self._name = compute, compute.__name__
        self.__doc__ = compute.__doc__

    def __get__(self, instance: object, owner: type | None = None) -> _Value:
        if instance is None:
            return self  # type: ignore[return-value]
        value = instance.__dict__[self._name] = self._compute(instance)
        return value


def _abandon_imports() -> None:
    """Treats other threads' imports as failed, so that the child makes them again.

    The compiler is imported on first use, so a fork may well meet that. Python has no public way to
    find the imports in progress.
    """
    locks = vars(importlib)["_bootstrap"]._module_locks
    for name, reference in list(locks.items()):
        if (lock := reference()) is not None and lock.owner != threading.get_ident():
            del locks[name]
            if getattr(getattr(sys.modules.get(name), "__spec__", None), "_initializing", False):
                del sys.modules[name]


def _recover_in_child() -> None:
    for lock in _locks:
        lock._lock = threading.Lock()
    _abandon_imports()


BLAS_LOCK = barrier()
"""Held around NumPy's matrix products. A fork during one makes OpenBLAS hang both threads."""
_locks: weakref.WeakSet[Lock] = weakref.WeakSet()
os.register_at_fork(after_in_child=_recover_in_child)
