"""Tells whether a tensor still holds what was compiled in, mostly without reading it.

PyTorch does not see writes through a NumPy array, a DLPack export or a raw pointer, but the page
tables do. So the whole pages of a large storage are only read again after a write to one of them.
All other memory is read at every call.
"""

from __future__ import annotations

import ctypes
import functools
import mmap
import os
import threading
import weakref
from collections.abc import Callable, Hashable, Iterable

import torch

from lissom import _core
from lissom.cache.keys import digest
from lissom.compat.torch_backend.dirty_pages import DirtyPageTracker

_MIN_TRACKED_BYTES = 8 * mmap.PAGESIZE
"""Reading a smaller storage is faster than asking the kernel about its pages."""


def fingerprint(tensors: Iterable[torch.Tensor]) -> Hashable:
    """Changes when the elements do. PyTorch's own guards check the dtypes, sizes and strides."""
    cache = _checksum_cache()
    with cache.lock:
        return tuple([(cache.checksum(x.untyped_storage()), x.storage_offset()) for x in tensors])


def contents(tensors: Iterable[torch.Tensor]) -> list[tuple[bytes, int]]:
    """As `fingerprint`, with digests that are strong enough for a key that outlives the process."""
    cache = _checksum_cache()
    with cache.lock:
        return [(cache.digest(x.untyped_storage()), x.storage_offset()) for x in tensors]


def _memory(start: int, end: int) -> memoryview:
    """The view does not keep the memory alive."""
    return memoryview((ctypes.c_char * (end - start)).from_address(start)).cast("B")


class _StorageState:
    """The checksum of one storage, valid while its address and size stay the same."""

    def __init__(self, storage: torch.UntypedStorage) -> None:
        self.start, self.size = storage.data_ptr(), storage.nbytes()
        start, end = self.start, self.start + self.size
        self.pages, self.edges = range(0), [_memory(start, end)]
        """The `edges` around the whole `pages` may share their own pages with other data."""
        if self.size >= _MIN_TRACKED_BYTES:
            self.pages = range(start + -start % mmap.PAGESIZE, end - end % mmap.PAGESIZE)
            self.edges = [_memory(start, self.pages.start), _memory(self.pages.stop, end)]
        # A GPU's writes to pinned memory bypass the page tables.
        self.is_trackable = not storage.is_pinned()
        self.have_pages_changed: Callable[[], bool] | None = None
        self.edge_copies: list[bytes] = []
        self.checksum = 0
        self.digest: bytes | None = None

    def is_current(self) -> bool:
        """Whether `checksum` is known to hold."""
        if self.pages and (self.have_pages_changed is None or self.have_pages_changed()):
            return False
        # The lengths are equal, and `startswith` is far quicker than a memoryview's `==`.
        return bool(self.edge_copies) and all(map(bytes.startswith, self.edge_copies, self.edges))


class _ChecksumCache:
    def __init__(self) -> None:
        self.lock = threading.Lock()
        self._states = weakref.WeakKeyDictionary[torch.UntypedStorage, _StorageState]()
        try:
            self._tracker: DirtyPageTracker | None = DirtyPageTracker()
        except OSError:
            self._tracker = None

    def checksum(self, storage: torch.UntypedStorage) -> int:
        state = self._states.get(storage)
        if state is None or state.start != storage.data_ptr() or state.size != storage.nbytes():
            state = self._states[storage] = _StorageState(storage)
        if not state.is_current():
            state.edge_copies = []  # An interruption must not leave the old checksum current.
            state.digest = None
            state.have_pages_changed = self._protect(state)
            state.is_trackable = state.have_pages_changed is not None
            copies = [*map(bytes, state.edges)]
            state.checksum = _core.crc32c(_memory(state.start, state.start + state.size))
            state.edge_copies = copies
        return state.checksum

    def digest(self, storage: torch.UntypedStorage) -> bytes:
        self.checksum(storage)
        state = self._states[storage]
        state.digest = state.digest or digest(_memory(state.start, state.start + state.size))
        return state.digest

    def _protect(self, state: _StorageState) -> Callable[[], bool] | None:
        if self._tracker is None or not (state.pages and state.is_trackable):
            return None
        # Protecting the pages hides earlier writes from every storage that shares them.
        for other in self._states.values():
            if other.pages.start < state.pages.stop and state.pages.start < other.pages.stop:
                other.have_pages_changed = None
        return self._tracker.protect(state.pages)


_checksum_cache = functools.cache(_ChecksumCache)
os.register_at_fork(after_in_child=_checksum_cache.cache_clear)
