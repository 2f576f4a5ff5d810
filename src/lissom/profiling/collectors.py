"""Counters that a profile can read around each kernel."""

import contextlib
import ctypes
import errno
import os
import platform
import resource
import struct
import threading
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from lissom.errors import Error

_PERF_EVENT_OPEN = {"x86_64": 298, "aarch64": 241, "riscv64": 241}
_HARDWARE_EVENTS = {
    "cycles": 0,
    "instructions": 1,
    "cache_references": 2,
    "cache_misses": 3,
    "branches": 4,
    "branch_misses": 5,
}
_ATTRIBUTES = struct.Struct("=IIQQQQQ16x")  # the first 64 bytes of perf_event_attr
_WITH_TIMES, _USER_SPACE_ONLY, _CLOSE_ON_EXEC = 0b11, 0b110_0000, 8
_READING = struct.Struct("=QQQ")


class MetricCollector(ABC):
    """A source of running counts. A kernel's metric is how much a count rose during its calls."""

    def start(self) -> None:  # noqa: B027
        """Called before the run. A `lissom.Error` from here becomes a note in the report."""

    @abstractmethod
    def read(self) -> Mapping[str, float]:
        """Each metric's count so far."""

    def stop(self) -> None:  # noqa: B027
        """Called after the run, if `start` succeeded."""


class SystemCounters(MetricCollector):
    """The process's page faults and context switches."""

    def read(self) -> Mapping[str, float]:
        usage = resource.getrusage(resource.RUSAGE_SELF)
        return {
            "page_faults": usage.ru_minflt + usage.ru_majflt,
            "context_switches": usage.ru_nvcsw + usage.ru_nivcsw,
        }


class HardwareCounters(MetricCollector):
    """Linux's hardware counters, for the calling thread and the pool's, outside the OS kernel.

    Args:
        events: Any of cycles, instructions, cache_references, cache_misses, branches and
            branch_misses.
    """

    def __init__(self, events: Sequence[str] = ("cycles", "instructions", "cache_misses")) -> None:
        self._events = list(dict.fromkeys([events] if isinstance(events, str) else events))
        for event in self._events:
            if event not in _HARDWARE_EVENTS:
                raise Error(
                    f"there is no event {event!r}; choose from {', '.join(_HARDWARE_EVENTS)}"
                )
        self._files: list[tuple[str, int]] = []

    def start(self) -> None:
        try:
            for thread in _threads():
                for event in self._events:
                    self._files.append((event, _open_counter(0, _HARDWARE_EVENTS[event], thread)))
        except OSError as error:
            self.stop()
            denied = error.errno in (errno.EACCES, errno.EPERM)
            reason = (
                "the system forbids them; see the sysctl kernel.perf_event_paranoid"
                if denied
                else f"this processor or virtual machine does not offer them ({error.strerror})"
            )
            raise Error(f"hardware counters are unavailable: {reason}") from None

    def read(self) -> Mapping[str, float]:
        counts = dict.fromkeys(self._events, 0.0)
        for event, file in self._files:
            count, enabled, running = _READING.unpack(os.read(file, _READING.size))
            # With too few registers, Linux counts each event for a part of the time.
            counts[event] += count * enabled / running if running else 0
        return counts

    def stop(self) -> None:
        while self._files:
            os.close(self._files.pop()[1])


def _threads() -> Iterator[int]:
    yield threading.get_native_id()
    for name in Path("/proc/self/task").glob("*/comm"):
        with contextlib.suppress(OSError):  # it has ended
            if name.read_bytes() == b"lissom-worker\n":
                yield int(name.parent.name)


def _open_counter(kind: int, event: int, thread: int) -> int:
    if platform.machine() not in _PERF_EVENT_OPEN:
        raise OSError(errno.ENOSYS, os.strerror(errno.ENOSYS))
    settings = _ATTRIBUTES.pack(kind, _ATTRIBUTES.size, event, 0, 0, _WITH_TIMES, _USER_SPACE_ONLY)
    any_cpu = no_group = -1
    file: int = ctypes.CDLL(None, use_errno=True).syscall(
        ctypes.c_long(_PERF_EVENT_OPEN[platform.machine()]),
        ctypes.create_string_buffer(settings),
        *map(ctypes.c_long, (thread, any_cpu, no_group, _CLOSE_ON_EXEC)),
    )
    if file < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return file
