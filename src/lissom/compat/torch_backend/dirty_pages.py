"""Asks Linux whether pages of this process have been written to.

From Linux 6.7 on, a userfaultfd can write-protect pages asynchronously: the kernel lifts the
protection at the first write, with no signal, and `PAGEMAP_SCAN` finds the pages that lost it.
See Documentation/admin-guide/mm/pagemap.rst in the kernel's source.
"""

from __future__ import annotations

import array
import ctypes
import fcntl
import functools
import mmap
import os
import platform
import struct
from collections.abc import Callable
from pathlib import Path

_SYS_USERFAULTFD = {"x86_64": 323, "aarch64": 282, "riscv64": 282}
_UFFD_USER_MODE_ONLY = 1
_UFFD_API = 0xAA
_UFFD_FEATURE_WP_UNPOPULATED, _UFFD_FEATURE_WP_ASYNC = 1 << 13, 1 << 15
_UFFDIO_API, _UFFDIO_REGISTER, _UFFDIO_WRITEPROTECT = 0xC018AA3F, 0xC020AA00, 0xC018AA06
_UFFDIO_REGISTER_MODE_WP, _UFFDIO_WRITEPROTECT_MODE_WP = 2, 1
_PAGEMAP_SCAN, _PM_SCAN_CHECK_WPASYNC = 0xC0606610, 2
_PAGE_IS_WRITTEN, _PAGE_IS_FILE, _PAGE_IS_PRESENT = 2, 4, 8
_MADV_POPULATE_READ, _MADV_POPULATE_WRITE = 22, 23
_SCAN_ARGUMENT = struct.Struct("12Q")

_libc = ctypes.CDLL(None, use_errno=True)


class DirtyPageTracker:
    """Raises `OSError` if the kernel lacks or forbids the feature. A forked child needs its own.

    Each `pages` is a range of addresses that starts and ends at a page boundary.
    """

    def __init__(self) -> None:
        self._pagemap = Path("/proc/self/pagemap").open("rb", buffering=0)  # noqa: SIM115
        number = _SYS_USERFAULTFD.get(platform.machine(), -1)
        flags = os.O_CLOEXEC | _UFFD_USER_MODE_ONLY
        self._faults = os.fdopen(_checked(_libc.syscall(number, flags)), "rb", buffering=0)
        self._control(
            _UFFDIO_API, _UFFD_API, _UFFD_FEATURE_WP_ASYNC | _UFFD_FEATURE_WP_UNPOPULATED, 0
        )
        self._found = array.array("Q", [0] * 3)

    def protect(self, pages: range) -> Callable[[], bool] | None:
        """A function that tells whether the pages may have changed since this call.

        None if they cannot be tracked, as when another process can write to them.
        """
        scans = [self._scan(pages, _PAGE_IS_WRITTEN, flags=_PM_SCAN_CHECK_WPASYNC)]
        try:
            _advise(pages, _MADV_POPULATE_READ)
            if self._scan(pages, _PAGE_IS_FILE)():
                if not _is_private(pages):
                    return None
                # A private mapping follows its file until each page has been copied. If the file
                # is cut short, the copies are dropped, and the last page is always among them.
                _advise(pages, _MADV_POPULATE_WRITE)
                last = pages[-mmap.PAGESIZE :]
                scans += [
                    self._scan(last, _PAGE_IS_FILE),
                    self._scan(last, lacking=_PAGE_IS_PRESENT),
                ]
            self._control(_UFFDIO_REGISTER, pages.start, len(pages), _UFFDIO_REGISTER_MODE_WP, 0)
            self._control(
                _UFFDIO_WRITEPROTECT, pages.start, len(pages), _UFFDIO_WRITEPROTECT_MODE_WP
            )
        except OSError:
            return None

        def have_changed() -> bool:
            try:
                return any(scan() for scan in scans)
            except OSError:  # The pages have been mapped anew.
                return True

        return have_changed

    def _scan(
        self, pages: range, having: int = 0, lacking: int = 0, flags: int = 0
    ) -> Callable[[], int]:
        """A function that gives 1 if there is a page with these categories, and otherwise 0."""
        (found, _), mask = self._found.buffer_info(), having | lacking
        fields = (
            *(_SCAN_ARGUMENT.size, flags, pages.start, pages.stop, 0),
            *(found, 1, 1),  # There is room for one region, of one page.
            *(lacking, mask, 0, mask),
        )
        argument = bytearray(_SCAN_ARGUMENT.pack(*fields))
        return functools.partial(fcntl.ioctl, self._pagemap.fileno(), _PAGEMAP_SCAN, argument)

    def _control(self, request: int, *fields: int) -> None:
        fcntl.ioctl(self._faults, request, array.array("Q", fields))


def _checked(result: int) -> int:
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


def _advise(pages: range, advice: int) -> None:
    _checked(_libc.madvise(ctypes.c_void_p(pages.start), ctypes.c_size_t(len(pages)), advice))


def _is_private(pages: range) -> bool:
    with Path("/proc/self/maps").open("rb") as mappings:
        for line in mappings:
            span, access, _ = line.split(maxsplit=2)
            start, end = (int(limit, 16) for limit in span.split(b"-"))
            if start <= pages.start < end:
                if not access.endswith(b"p") or pages.stop <= end:
                    return access.endswith(b"p")
                pages = range(end, pages.stop)
    return False
