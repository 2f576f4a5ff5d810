"""Times engines: several in one process for `lissom bench`, or one per process for a suite."""

import math
import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from lissom.measure.engines import Engine, Inputs
from lissom.measure.resources import cpu_ticks, peak_memory
from lissom.measure.sampler import take_turns
from lissom.runtime.evaluator import time_evaluator
from lissom.runtime.timing import BenchmarkResult

Timer: TypeAlias = Callable[..., BenchmarkResult]
"""Times one piece of work. It takes `number`, `repeat` and `min_repeat_ms` by name."""

_SAMPLES_PER_TURN = 5
_PAUSE_SECONDS = 0.25  # longer than any engine's idle threads spin
_WARM_UP_MS, _SAMPLE_MS = 50, 30
_SUITE_WARM_UP_MS = 30
_MIN_TIMINGS = 3
_TIMING_SECONDS = 0.0005


def timer_of(work: Callable[..., object], *arguments: object) -> Timer:
    return lambda **counts: time_evaluator(work, **counts)(*arguments)


def time_engines(
    timers: Mapping[str, Timer], rounds: int, samples: int = _SAMPLES_PER_TURN
) -> dict[str, BenchmarkResult]:
    """All samples of each engine, by name. docs/reference/cli.md describes the method."""
    by_round = take_turns([partial(_warm_samples, x, samples) for x in timers.values()], rounds)
    return {
        name: BenchmarkResult(tuple(sample for turn in turns for sample in turn))
        for name, turns in zip(timers, zip(*by_round, strict=True), strict=True)
    }


def _warm_samples(timer: Timer, samples: int) -> Sequence[float]:
    time.sleep(_PAUSE_SECONDS)
    # The pause also let this engine's threads fall asleep, and the last turn emptied its caches.
    timer(number=1, repeat=1, min_repeat_ms=_WARM_UP_MS)
    return timer(number=1, repeat=samples, min_repeat_ms=_SAMPLE_MS).results


def measure_engine(
    engine: Engine, calls: Sequence[Inputs], seconds: float | None
) -> dict[str, Any]:
    """One turn of a suite's run, on an engine that has made no call yet.

    It times the engine for about `seconds`, or with None only its first pass over `calls`. Each
    time is the mean seconds of a call in one pass.
    """
    ticks, start = cpu_ticks(), time.monotonic()
    engine(calls[0])
    first_result_at = time.monotonic()
    for inputs in calls[1:]:
        engine(inputs)
    timings: Sequence[float] = [time.monotonic() - start]
    peak_bytes = peak_memory()

    def every_call() -> None:
        for inputs in calls:
            engine(inputs)

    if seconds is not None:
        timer = timer_of(engine, calls[0]) if len(calls) == 1 else timer_of(every_call)
        timings = _short_timings(timer, timings[0], seconds)
    stolen, busy = np.subtract(cpu_ticks(), ticks)
    by_call = np.array(timings) / len(calls)
    parts = np.array_split(by_call, min(_SAMPLES_PER_TURN, len(by_call)))
    return {
        "samples": [float(part.mean()) for part in parts],
        "fastest_seconds": float(by_call.min()),
        "stolen_share": float(stolen / max(busy, 1)),
        "peak_bytes": peak_bytes,
        "first_result_at": first_result_at,
    }


def _short_timings(timer: Timer, once: float, seconds: float) -> Sequence[float]:
    """Each timing is short, so that some fall between the bursts of other tenants' work."""
    if once < seconds:
        once = timer(number=1, min_repeat_ms=_SUITE_WARM_UP_MS).median
    number = math.ceil(_TIMING_SECONDS / once)
    return timer(number=number, repeat=max(round(seconds / (number * once)), _MIN_TIMINGS)).results
