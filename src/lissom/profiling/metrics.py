"""Reads collectors around each kernel of a run."""

import contextlib
import math
import statistics
from collections.abc import Callable, Iterable, Mapping, Sequence
from numbers import Integral, Real
from typing import Any

from lissom import _core
from lissom.errors import Error
from lissom.profiling.collectors import MetricCollector

Hook = Callable[[_core.Launch], None]
_CALIBRATION_READINGS = 31
"""Readings around no work, whose median is the collector's own overhead."""


def checked_collectors(collectors: object) -> list[MetricCollector]:
    given = [] if collectors is None else collectors
    items: list[Any] = (
        list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    )
    for item in items:
        if not isinstance(item, MetricCollector):
            raise Error(f"a collector is an instance of lissom.MetricCollector, not {item!r:.60}")
    return items


def collect(
    collectors: Sequence[MetricCollector], observe: Callable[[Hook], object]
) -> tuple[dict[int, dict[str, float]], list[str]]:
    """Returns the metrics by call site, and a note for each collector that could not start.

    Each collector gets a run of its own, so that none counts the cost of reading another.
    """
    metrics: dict[int, dict[str, float]] = {}
    notes = []
    for collector in collectors:
        with contextlib.ExitStack() as stack:
            try:
                collector.start()
            except Error as error:
                notes.append(str(error))
                continue
            stack.callback(collector.stop)
            observe(_counting_hook(collector, metrics))
    return metrics, notes


def _copied(reading: object) -> object:
    return dict(reading) if isinstance(reading, Mapping) else reading


def _counts(collector: MetricCollector, reading: object) -> dict[str, Any]:
    if not isinstance(reading, Mapping) or not all(
        isinstance(count, Real) and math.isfinite(count) for count in reading.values()
    ):
        raise Error(
            f"{type(collector).__name__}.read() must give finite numbers by name, "
            f"not {reading!r:.60}"
        )
    # NumPy's unsigned integers would wrap around when a count falls.
    return {str(name): int(x) if isinstance(x, Integral) else x for name, x in reading.items()}


def _counting_hook(collector: MetricCollector, metrics: dict[int, dict[str, float]]) -> Hook:
    def difference(action: Callable[[], object]) -> dict[str, float]:
        before = _copied(collector.read())
        action()
        after = collector.read()
        start, end = _counts(collector, before), _counts(collector, after)
        return {name: float(count - start.get(name, 0)) for name, count in end.items()}

    idle = [difference(lambda: None) for _ in range(_CALIBRATION_READINGS)]
    overhead = {name: statistics.median(x.get(name, 0) for x in idle) for name in idle[-1]}

    def hook(launch: _core.Launch) -> None:
        totals = metrics.setdefault(launch.site, {})
        for name, count in difference(launch.run).items():
            totals[name] = totals.get(name, 0) + max(count - overhead.get(name, 0), 0)

    return hook
