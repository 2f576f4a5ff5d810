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
        return tuple(
            [(watcher.checksums(x.untyped_storage()), x.storage_offset()) for x in tensors]
        )


def _memory(start: int, end: int) -> memoryview:
    """The view does not keep the memory alive."""
    return memoryview((ctypes.c_char * (end - start)).from_address(start))


class _Watch:
    """The memory of one storage, for as long as it stays in one place."""

    def __init__(self, start: int, size: int) -> None:
        self.place, end = (start, size), start + size
        self.pages = range(0)
        self.edges = [_memory(start, end)]
        if size >= _MIN_TRACKED_BYTES:
            self.pages = range(start + -start % mmap.PAGESIZE, end - end % mmap.PAGESIZE)
            self.edges = [_memory(start, self.pages.start), _memory(self.pages.stop, end)]
        self.checksum = 0
        """That of `pages`. The `edges` around them may share their pages with other data."""
        self.is_trackable = True
        self.have_changed: Callable[[], bool] | None = None
        """Whether `pages` may differ from what `checksum` saw, if the kernel can tell."""


class _Watcher:
    def __init__(self) -> None:
        self.lock = threading.Lock()
        self._watches = weakref.WeakKeyDictionary[torch.UntypedStorage, _Watch]()
        try:
            self._tracker: PageTracker | None = PageTracker()
        except OSError:
            self._tracker = None

    def checksums(self, storage: torch.UntypedStorage) -> tuple[int, ...]:
        watch, place = self._watches.get(storage), (storage.data_ptr(), storage.nbytes())
        if watch is None or watch.place != place:
            watch = self._watches[storage] = _Watch(*place)
            # A GPU's writes to pinned memory bypass the page tables.
            watch.is_trackable = not storage.is_pinned()
        if watch.pages and (watch.have_changed is None or watch.have_changed()):
            have_changed = self._protect(watch)
            watch.checksum = _core.crc32c(_memory(watch.pages.start, watch.pages.stop))
            watch.have_changed, watch.is_trackable = have_changed, have_changed is not None
        return watch.checksum, *map(_core.crc32c, watch.edges)

    def _protect(self, watch: _Watch) -> Callable[[], bool] | None:
        if self._tracker is None or not watch.is_trackable:
            return None
        # Protecting the pages hides earlier writes from every storage that shares them.
        for other in self._watches.values():
            if other.pages.start < watch.pages.stop and watch.pages.start < other.pages.stop:
                other.have_changed = None
        return self._tracker.protect(watch.pages)


_watcher = functools.cache(_Watcher)
os.register_at_fork(after_in_child=_watcher.cache_clear)
