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
from lissom.compat.torch_backend.pages import PageTracker

_MIN_TRACKED_BYTES = 8 * mmap.PAGESIZE
"""Less is read in the time that it takes to ask the kernel."""


def fingerprint(tensors: Iterable[torch.Tensor]) -> Hashable:
    """It changes with the elements. PyTorch's own guards see to the dtypes, sizes and strides."""
    watcher = _watcher()
    with watcher.lock:
        return tuple([(watcher.checksum(x.untyped_storage()), x.storage_offset()) for x in tensors])


def _memory(start: int, end: int) -> memoryview:
    """The view does not keep the memory alive."""
    return memoryview((ctypes.c_char * (end - start)).from_address(start))


class _Watch:
    """The memory of one storage, for as long as it stays in one place."""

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

    def is_current(self) -> bool:
        """Whether `checksum` is known to hold."""
        if self.pages and (self.have_pages_changed is None or self.have_pages_changed()):
            return False
        # The lengths are equal, and `startswith` is far quicker than a memoryview's `==`.
        return bool(self.edge_copies) and all(map(bytes.startswith, self.edge_copies, self.edges))


class _Watcher:
    def __init__(self) -> None:
        self.lock = threading.Lock()
        self._watches = weakref.WeakKeyDictionary[torch.UntypedStorage, _Watch]()
        try:
            self._tracker: PageTracker | None = PageTracker()
        except OSError:
            self._tracker = None

    def checksum(self, storage: torch.UntypedStorage) -> int:
        watch = self._watches.get(storage)
        if watch is None or watch.start != storage.data_ptr() or watch.size != storage.nbytes():
            watch = self._watches[storage] = _Watch(storage)
        if not watch.is_current():
            watch.edge_copies = []  # An interruption must not leave the old checksum current.
            watch.have_pages_changed = self._protect(watch)
            watch.is_trackable = watch.have_pages_changed is not None
            copies = [*map(bytes, watch.edges)]
            watch.checksum = _core.crc32c(_memory(watch.start, watch.start + watch.size))
            watch.edge_copies = copies
        return watch.checksum

    def _protect(self, watch: _Watch) -> Callable[[], bool] | None:
        if self._tracker is None or not (watch.pages and watch.is_trackable):
            return None
        # Protecting the pages hides earlier writes from every storage that shares them.
        for other in self._watches.values():
            if other.pages.start < watch.pages.stop and watch.pages.start < other.pages.stop:
                other.have_pages_changed = None
        return self._tracker.protect(watch.pages)


_watcher = functools.cache(_Watcher)
os.register_at_fork(after_in_child=_watcher.cache_clear)
