"""One engine's turn in a suite, on whichever machine runs it."""

import functools
import math
import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lissom.measure.engines import Engine, Inputs
from lissom.runtime.evaluator import time_evaluator

_SAMPLES = 5
_FEWEST_TIMINGS = 3
_WARM_UP_MS = 30
_TIMING_SECONDS = 0.0005


def take_turn(engine: Engine, calls: Sequence[Inputs], seconds: float | None) -> dict[str, Any]:
    """Times an engine that has made no call yet for about that long, or else just its first pass.

    Times are the mean seconds of a call, over all `calls`.
    """
    ticks, start = _ticks(), time.monotonic()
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
        work = functools.partial(engine, calls[0]) if len(calls) == 1 else every_call
        timings = _timings(work, timings[0], seconds)
    stolen, busy = _ticks() - ticks
    by_call = np.array(timings) / len(calls)
    parts = np.array_split(by_call, min(_SAMPLES, len(by_call)))
    return {
        "samples": [float(part.mean()) for part in parts],
        "fastest_seconds": float(by_call.min()),
        "stolen_share": float(stolen / max(busy, 1)),
        "peak_bytes": peak_bytes,
        "first_result_at": first_result_at,
    }


def _timings(work: Callable[[], object], once: float, seconds: float) -> Sequence[float]:
    """Short ones, so that some fall between the bursts of other tenants' work."""
    if once < seconds:
        once = time_evaluator(work, number=1, min_repeat_ms=_WARM_UP_MS)().median
    number = math.ceil(_TIMING_SECONDS / once)
    repeat = max(round(seconds / (number * once)), _FEWEST_TIMINGS)
    return time_evaluator(work, number=number, repeat=repeat)().results


def _ticks() -> NDArray[np.int64]:
    """The CPU time that a hypervisor has withheld from this machine, and all that was wanted."""
    with open("/proc/stat") as stat:  # noqa: PTH123
        user, nice, system, _, _, hard, soft, stolen = map(int, stat.readline().split()[1:9])
    return np.array([stolen, user + nice + system + hard + soft + stolen])


def peak_memory() -> int:
    """This process's resident bytes at their most, with the pages of mapped files."""
    with open("/proc/self/status") as status:  # noqa: PTH123
        return 1024 * next(int(line.split()[1]) for line in status if line.startswith("VmHWM"))
