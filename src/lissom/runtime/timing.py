"""The settings and the results of the native timing loop."""

import math
from dataclasses import dataclass
from numbers import Integral, Real

import numpy as np

from lissom import _core
from lissom.errors import Error


@dataclass(frozen=True, slots=True)
class BenchmarkResult:
    """The times that a benchmark measured, with their statistics. All are in seconds.

    Attributes:
        results: The average time of one call in each repeat.
        number: How many calls the last repeat made.
    """

    results: tuple[float, ...]
    number: int = 1

    @property
    def mean(self) -> float:
        """The mean of the results."""
        return float(np.mean(self.results))

    @property
    def median(self) -> float:
        """The median of the results."""
        return float(np.median(self.results))

    @property
    def std(self) -> float:
        """The standard deviation of the results."""
        return float(np.std(self.results))

    @property
    def min(self) -> float:
        """The fastest repeat's result."""
        return min(self.results)

    @property
    def max(self) -> float:
        """The slowest repeat's result."""
        return max(self.results)

    def __str__(self) -> str:
        names = ("mean", "median", "std", "min", "max")
        figures = ", ".join(f"{name} {getattr(self, name) * 1e3:.4g} ms" for name in names)
        return f"{figures} ({len(self.results)} × {self.number} calls)"


def timing_options(
    number: int,
    repeat: int,
    min_repeat_ms: float | None,
    cooldown_interval_ms: float = 0,
    repeats_to_cooldown: int = 1,
    cache_flush_bytes: int = 0,
) -> _core.TimingOptions:
    return _core.TimingOptions(
        number=_count("number", number, least=1),
        repeat=_count("repeat", repeat, least=1),
        min_repeat_ms=_duration("min_repeat_ms", 0 if min_repeat_ms is None else min_repeat_ms),
        cooldown_interval_ms=_duration("cooldown_interval_ms", cooldown_interval_ms),
        repeats_to_cooldown=_count("repeats_to_cooldown", repeats_to_cooldown, least=1),
        cache_flush_bytes=_count("cache_flush_bytes", cache_flush_bytes, least=0),
    )


def _count(name: str, value: object, least: int) -> int:
    if not isinstance(value, Integral) or not least <= int(value) < 2**63:
        raise Error(f"{name} must be an integer of at least {least}, not {value!r}")
    return int(value)


def _duration(name: str, value: object) -> float:
    if not isinstance(value, Real) or not 0 <= float(value) < math.inf:
        raise Error(f"{name} must be a finite number of at least 0, not {value!r}")
    return float(value)
