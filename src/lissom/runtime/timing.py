"""Timing any callable with the native timing loop."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from numbers import Integral, Real

import numpy as np

from lissom import _core
from lissom.errors import Error
from lissom.runtime.device import CPU, Device, require_available
from lissom.runtime.function import VMFunction


@dataclass(frozen=True, slots=True)
class BenchmarkResult:
    """The time of one call in seconds, as each repeat averaged it.

    `number` is how many calls the last repeat made.
    """

    results: tuple[float, ...]
    number: int = 1

    @property
    def mean(self) -> float:
        return float(np.mean(self.results))

    @property
    def median(self) -> float:
        return float(np.median(self.results))

    @property
    def std(self) -> float:
        return float(np.std(self.results))

    @property
    def min(self) -> float:
        return min(self.results)

    @property
    def max(self) -> float:
        return max(self.results)

    def __str__(self) -> str:
        names = ("mean", "median", "std", "min", "max")
        figures = ", ".join(f"{name} {getattr(self, name) * 1e3:.4g} ms" for name in names)
        return f"{figures} ({len(self.results)} × {self.number} calls)"


def time_evaluator(
    func: Callable[..., object],
    device: Device = CPU,
    number: int = 10,
    repeat: int = 1,
    min_repeat_ms: float = 0,
    cooldown_interval_ms: float = 0,
    repeats_to_cooldown: int = 1,
    cache_flush_bytes: int = 0,
    f_preproc: Callable[..., object] | None = None,
) -> Callable[..., BenchmarkResult]:
    """Gives a callable that takes `func`'s arguments and times `func` on them.

    One warm-up call is discarded, then each of `repeat` results is the average of `number` calls.
    A VM function (`vm[name]`) has its inputs converted once, and runs with no Python in the loop.

    Args:
        min_repeat_ms: A shorter repeat is run again with more calls, and later repeats keep that
            number.
        cooldown_interval_ms: A pause after every `repeats_to_cooldown` repeats.
        cache_flush_bytes: How much memory to write before each repeat, to empty the caches.
        f_preproc: Called with the positional arguments before each repeat, and not timed.
    """
    require_available(device)
    if not callable(func):
        raise Error(f"time_evaluator takes a callable, not {type(func).__name__}")
    if f_preproc is not None and not callable(f_preproc):
        raise Error(f"f_preproc must be callable, not {type(f_preproc).__name__}")
    options = _core.TimingOptions(
        number=_count("number", number, least=1),
        repeat=_count("repeat", repeat, least=1),
        min_repeat_ms=_duration("min_repeat_ms", min_repeat_ms),
        cooldown_interval_ms=_duration("cooldown_interval_ms", cooldown_interval_ms),
        repeats_to_cooldown=_count("repeats_to_cooldown", repeats_to_cooldown, least=1),
        cache_flush_bytes=_count("cache_flush_bytes", cache_flush_bytes, least=0),
    )

    def evaluate(*args: object, **kwargs: object) -> BenchmarkResult:
        prepare = None if f_preproc is None else partial(f_preproc, *args)
        if isinstance(func, VMFunction):
            return BenchmarkResult(*func._time(args, kwargs, options, prepare))
        return BenchmarkResult(*_core.time_callable(func, args, kwargs, options, prepare, None))

    return evaluate


def _count(name: str, value: object, least: int) -> int:
    if not isinstance(value, Integral) or not least <= int(value) < 2**63:
        raise Error(f"{name} must be an integer of at least {least}, not {value!r}")
    return int(value)


def _duration(name: str, value: object) -> float:
    if not isinstance(value, Real) or not 0 <= float(value) < math.inf:
        raise Error(f"{name} must be a finite number of at least 0, not {value!r}")
    return float(value)
