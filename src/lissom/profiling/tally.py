"""Adds up the events of profiled runs, in memory that does not grow with their number."""

import dataclasses
import functools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lissom import _core
from lissom.profiling.sites import SiteDetails, evaluate
from lissom.runtime.function import Positional

ALLOCATION, COPY = -1, -2
"""The events that are not kernels have these numbers as their call site."""
MAX_TIMELINE = 20_000
_SITE, _START, _END, _BYTES, _SIZES = range(5)


@dataclass
class Totals:
    calls: int = 0
    seconds: float = 0
    least: float = math.inf
    most: float = 0
    operations: int = 0
    bytes: int = 0
    sizes: tuple[int, ...] = ()
    """The sizes of the last call."""
    sizes_vary: bool = False
    metrics: dict[str, float] = field(default_factory=dict)

    def add(self, other: "Totals") -> None:
        self.sizes_vary |= other.sizes_vary or (self.calls > 0 and self.sizes != other.sizes)
        self.calls += other.calls
        self.seconds += other.seconds
        self.least, self.most = min(self.least, other.least), max(self.most, other.most)
        self.operations += other.operations
        self.bytes += other.bytes
        self.sizes = other.sizes


@dataclass
class Tally:
    sites: Sequence[SiteDetails]
    runs: int = 0
    seconds: float = 0
    peak_bytes: int = 0
    totals: dict[int, Totals] = field(default_factory=dict)
    """By call site, in the order of their first calls."""
    timeline: list[tuple[int, float, float]] = field(default_factory=list)
    """The site, start and seconds of the last run's first events."""
    events: int = 0
    """The number of events in the last run."""
    _held: tuple[bytes, int] = (b"", 0)

    @classmethod
    def record(
        cls, sites: Sequence[SiteDetails], entry: _core.Entry, inputs: Positional
    ) -> tuple["Tally", Any]:
        """Makes one run, and gives its tally and its result. Call `finish` to complete the tally.

        The last events are added up only then, so another run can follow before the threads sleep.
        """
        tally = cls(sites)
        result, tally.seconds = entry.record(inputs, {}, tally._hold)
        return tally, result

    def finish(self) -> "Tally":
        self._hold(b"", 0)
        # Each event reads the clock twice. That cost is not part of the run.
        measured = sum(totals.seconds for totals in self.totals.values())
        self.runs, self.seconds = 1, max(self.seconds - 2 * self.events * _clock_time(), measured)
        return self

    def _hold(self, data: bytes, row_length: int) -> None:
        if self._held[0]:
            self._add_events(*self._held)
        self._held = data, row_length

    def add(self, other: "Tally") -> None:
        self.runs += other.runs
        self.seconds += other.seconds
        self.peak_bytes = max(self.peak_bytes, other.peak_bytes)
        self.timeline, self.events = other.timeline, other.events
        for site, totals in other.totals.items():
            self.totals.setdefault(site, Totals()).add(totals)

    def _add_events(self, data: bytes, row_length: int) -> None:
        rows = np.frombuffer(data).reshape(-1, row_length)
        sites = rows[:, _SITE].astype(np.int64)
        seconds = np.maximum(rows[:, _END] - rows[:, _START] - _clock_time(), 0)
        starts = rows[:, _START] - 2 * _clock_time() * (self.events + np.arange(len(rows)))
        room = slice(MAX_TIMELINE - len(self.timeline))
        columns = (sites[room], np.maximum(starts[room], 0), seconds[room])
        self.timeline += zip(*(column.tolist() for column in columns), strict=True)
        self.events += len(rows)
        for site in dict.fromkeys(sites.tolist()):
            its = sites == site
            totals = self._summed(site, rows[its], seconds[its])
            self.totals.setdefault(site, Totals()).add(totals)

    def _summed(self, site: int, rows: NDArray[Any], seconds: NDArray[Any]) -> Totals:
        totals = Totals(len(rows), float(seconds.sum()), float(seconds.min()), float(seconds.max()))
        if site == ALLOCATION:
            self.peak_bytes = max(self.peak_bytes, int(rows[:, _BYTES].max()))
            return totals
        if site == COPY:
            return dataclasses.replace(totals, bytes=int(rows[:, _BYTES].sum()))
        sizes = rows[:, _SIZES:]
        firsts = [0, *np.flatnonzero((sizes[1:] != sizes[:-1]).any(axis=1)) + 1]
        for first, end in zip(firsts, [*firsts[1:], len(rows)], strict=True):
            alike = work_of_call(
                self.sites[site], tuple(map(int, sizes[first])), int(rows[first, _BYTES])
            )
            totals.operations += int(end - first) * alike.operations
            totals.bytes += int(end - first) * alike.bytes
        return dataclasses.replace(totals, sizes=alike.sizes, sizes_vary=len(firsts) > 1)


def kernel_events(data: bytes, row_length: int) -> Iterator[tuple[int, float, float, list[int]]]:
    """The call site, start, seconds and sizes of each kernel in a part of a recorded run."""
    for row in np.frombuffer(data).reshape(-1, row_length).tolist():
        if row[_SITE] not in (ALLOCATION, COPY):
            yield int(row[_SITE]), row[_START], row[_END] - row[_START], [*map(int, row[_SIZES:])]


def work_of_call(site: SiteDetails, sizes: tuple[int, ...], tensor_bytes: int = 0) -> Totals:
    """The operations and bytes of one call."""
    moved = tensor_bytes if site.bytes is None else evaluate(site.bytes, sizes)
    return Totals(operations=evaluate(site.operations, sizes), bytes=moved, sizes=sizes)


@functools.cache
def _clock_time() -> float:
    return _core.clock_reading_time()
