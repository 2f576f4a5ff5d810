"""Reads collectors around each kernel of a run."""

import contextlib
import statistics
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from lissom import _core
from lissom.errors import Error
from lissom.profiling.collectors import MetricCollector

Hook = Callable[[_core.Launch], None]
_BLANK_READINGS = 31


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
    """The metrics by call site, and why some collectors gave none.

    Each gets a run of its own, so that none counts the reading of another.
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
            observe(_counting(collector, metrics))
    return metrics, notes


def _counting(collector: MetricCollector, metrics: dict[int, dict[str, float]]) -> Hook:
    def rise(action: Callable[[], object]) -> dict[str, float]:
        before = dict(collector.read())
        action()
        return {
            str(name): float(count - before.get(name, 0))
            for name, count in collector.read().items()
        }

    blanks = [rise(lambda: None) for _ in range(_BLANK_READINGS)]
    own_cost = {name: statistics.median(b.get(name, 0) for b in blanks) for name in blanks[-1]}

    def hook(launch: _core.Launch) -> None:
        totals = metrics.setdefault(launch.site, {})
        for name, count in rise(launch.run).items():
            totals[name] = totals.get(name, 0) + max(count - own_cost.get(name, 0), 0)

    return hook
