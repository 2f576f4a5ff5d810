"""Judges each metric of two runs of a suite, allowing for noise as docs/guides/suites.md says."""

import functools
import math
import typing
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, TypeAlias

from lissom.reporting.tables import Table
from lissom.reporting.text import format_number
from lissom.suite.noise import bounds
from lissom.suite.results import ModuleResult, Results, RunResult

Verdict: TypeAlias = Literal["regressed", "improved", "new", "missing", "similar"]
_VERDICTS: tuple[Verdict, ...] = typing.get_args(Verdict)
_Result: TypeAlias = RunResult | ModuleResult


@dataclass(frozen=True)
class Metric:
    field: str
    """The attribute of a result that holds it."""
    threshold: float
    """In percent."""
    unit: str = ""
    scale: float = 1
    noise: float = 0
    """A difference of no more than this is ignored."""

    def format(self, value: float | None) -> str:
        if value is None:
            return ""
        return f"{format_number(value, self.scale)} {self.unit}" if self.unit else f"{value:.0f}"


METRICS = {
    "latency": Metric("turns", 5, "ms", 1e3),
    "memory": Metric("peak_bytes", 10, "MB", 1e-6, noise=8e6),
    "first_start": Metric("first_start_seconds", 50, "s", noise=1),
    "size": Metric("file_bytes", 5, "MB", 1e-6),
    "compile_time": Metric("compile_seconds", 50, "s", noise=1),
    "kernels": Metric("kernels", math.inf),
}


@dataclass(frozen=True)
class Change:
    """How one metric of a run or a module changed.

    Attributes:
        metric: `status` where a side has no measurements, and `detail` then says why. A `latency`
            is the fastest time of all turns.
    """

    id: str
    name: str
    metric: str
    verdict: Verdict
    base: float | None = None
    new: float | None = None
    percent: float | None = None
    detail: str = ""


def find_changes(base: Results, new: Results, thresholds: Mapping[str, float]) -> list[Change]:
    """Regressions come first, and what is similar comes last."""
    changes: list[Change] = []
    for key in {**new.runs, **base.runs}:
        changes += _changes_of(key, base.runs.get(key), new.runs.get(key), thresholds)
    for key in {**new.modules, **base.modules}:
        changes += _changes_of(key, base.modules.get(key), new.modules.get(key), thresholds)
    return sorted(changes, key=lambda change: _VERDICTS.index(change.verdict))


def count_verdicts(changes: Sequence[Change]) -> str:
    counts = Counter(change.verdict for change in changes)
    return ", ".join(f"{counts[verdict]} {verdict}" for verdict in _VERDICTS)


def change_table(changes: Sequence[Change]) -> Table:
    rows = []
    for x in changes:
        values = map(METRICS[x.metric].format, (x.base, x.new)) if x.metric in METRICS else ("", "")
        percent = "" if x.percent is None else f"{x.percent:+.1f}%"
        rows.append([x.verdict, x.name, x.detail or x.metric.replace("_", " "), *values, percent])
    return Table(["verdict", "name", "what", "base", "new", "change"], rows, range(3))


def _changes_of(
    key: str, base: _Result | None, new: _Result | None, thresholds: Mapping[str, float]
) -> Iterator[Change]:
    latest = next(x for x in (new, base) if x)
    name = latest.title if isinstance(latest, RunResult) else latest.name
    if not (_is_measured(base) and _is_measured(new)):
        subject = name if isinstance(latest, RunResult) else f"compiling {name}"
        yield from _status_change(key, subject, base, new)
        return

    def change(metric: str, before: float, after: float, low: float, high: float) -> Change:
        """`low` and `high` bound the true ratio of `after` to `before`."""
        limit = 1 + thresholds[metric] / 100
        verdict: Verdict
        verdict = "regressed" if low > limit else "improved" if high < 1 / limit else "similar"
        return Change(key, name, metric, verdict, before, after, 100 * (after / before - 1))

    metrics = ["size", "compile_time", "kernels"]
    if isinstance(base, RunResult) and isinstance(new, RunResult):
        (before, at_most_before), (after, at_most_after) = bounds(base), bounds(new)
        yield change("latency", before, after, after / at_most_before, at_most_after / before)
        metrics = ["memory", "first_start"]
    for metric in metrics:
        before, after = (getattr(result, METRICS[metric].field) for result in (base, new))
        if before and after:
            ratio = after / before if abs(after - before) > METRICS[metric].noise else 1
            yield change(metric, before, after, ratio, ratio)


def _status_change(
    key: str, name: str, base: _Result | None, new: _Result | None
) -> Iterator[Change]:
    """For when a side has no measurements. What is new and broken counts as a regression."""
    change = functools.partial(Change, key, name, "status")
    was_broken = _is_broken(base)
    if new and _is_broken(new):
        problem = f"{'still ' * was_broken}{new.status}: {new.detail}"
        yield change("similar" if was_broken else "regressed", detail=problem)
    elif _is_measured(new) and was_broken:
        yield change("improved", detail="works again")
    elif _is_measured(new):
        yield change("new", detail="not measured before")
    elif was_broken or _is_measured(base):
        reason = f"skipped: {new.detail}" if new and new.status == "skipped" else "not measured now"
        yield change("missing", detail=reason)


def _is_broken(result: _Result | None) -> bool:
    return result is not None and result.status in ("failed", "wrong")


def _is_measured(result: _Result | None) -> bool:
    if isinstance(result, RunResult):
        return bool(result.turns) and not _is_broken(result)
    return result is not None and result.status == "ok"
