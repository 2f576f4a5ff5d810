"""Tells whether a tensor still holds what was compiled in, mostly without reading it.

A tensor's version counter misses writes through `.data`, and inference mode keeps none. So its
memory is marked copy-on-write, with no second owner. That costs nothing, and PyTorch removes the
mark from whatever it is about to write to. Memory that others can write to is read at every call.
"""

from __future__ import annotations

import contextlib
import threading
import weakref
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from lissom import _core


@dataclass
class _Watch:
    checksum: int = 0
    is_marked: bool = False
    former_memory: torch.UntypedStorage | None = None
    """Kept for any array that still points into it."""


_watches: weakref.WeakKeyDictionary[torch.UntypedStorage, _Watch] = weakref.WeakKeyDictionary()
_lock = threading.Lock()


def fingerprint(tensor: torch.Tensor) -> tuple[int, int]:
    """It changes with the elements. PyTorch's own guards see to the dtype, sizes and strides."""
    storage = tensor.untyped_storage()
    with _lock:
        watch = _watches.get(storage)
        if watch is None:
            watch = _watches[storage] = _Watch(former_memory=_moved_out_of_file(storage))
        if not (watch.is_marked and torch._C._is_cow_tensor(tensor)):
            content = np.from_dlpack(torch.empty(0, dtype=torch.uint8, device="cpu").set_(storage))
            watch.checksum = _core.crc32c(content.data)
            del content
            watch.is_marked = _mark(tensor)
        return watch.checksum, tensor.storage_offset()


def _mark(tensor: torch.Tensor) -> bool:
    storage = tensor.untyped_storage()
    # `numpy()` forbids resizing, and its array counts as a user, beside `tensor` and `storage`.
    if not storage.resizable() and torch._C._storage_Use_Count(storage._cdata) > 2:
        return False
    try:
        torch._lazy_clone(tensor.detach())
    except RuntimeError:  # The memory is not PyTorch's own.
        return False
    return True


def _moved_out_of_file(storage: torch.UntypedStorage) -> torch.UntypedStorage | None:
    """Checkpoints are loaded as private mappings of their files, which cannot be marked."""
    if storage.resizable() or not _is_privately_mapped(storage.data_ptr()):
        return None
    other = storage.clone()
    storage._swap_data_ptr_(other)
    return other


def _is_privately_mapped(address: int) -> bool:
    with contextlib.suppress(OSError), Path("/proc/self/maps").open("rb") as mappings:
        for line in mappings:
            span, access, _, _, inode, *_ = line.split()
            start, end = (int(limit, 16) for limit in span.split(b"-"))
            if start <= address < end:
                return access.endswith(b"p") and int(inode) != 0
    return False
