"""What changed between two runs of a suite. docs/suites.md explains the allowance for noise."""

from __future__ import annotations

import functools
import json
import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from numbers import Real
from typing import Literal, TypeAlias

from lissom.errors import Error
from lissom.runtime.paths import PathLike
from lissom.suite.forms import pick
from lissom.suite.noise import AGREEING_TURNS, bounds
from lissom.suite.results import ModuleResult, Results, RunResult, load_results
from lissom.suite.summary import hardware_text
from lissom.suite.tables import Table, document, figure

Verdict: TypeAlias = Literal["regressed", "improved", "new", "missing", "similar"]
VERDICTS: tuple[Verdict, ...] = ("regressed", "improved", "new", "missing", "similar")


@dataclass(frozen=True)
class Metric:
    threshold: float
    """In percent."""
    unit: str
    scale: float
    slack: float = 0
    """A change of no more than this is noise."""


METRICS = {
    "latency": Metric(5, "ms", 1e3),
    "memory": Metric(10, "MB", 1e-6, slack=8e6),
    "size": Metric(5, "MB", 1e-6),
    "compile_time": Metric(50, "s", 1, slack=1),
    "kernels": Metric(math.inf, "kernels", 1),
}


@dataclass(frozen=True)
class Change:
    """Of one metric of a run or a module. A `metric` of `status` is about the whole of it.

    A latency is the fastest time of all turns.
    """

    id: str
    name: str
    metric: str
    verdict: Verdict
    base: float | None = None
    new: float | None = None
    percent: float | None = None
    detail: str = ""


@dataclass(frozen=True)
class Comparison:
    """What `compare_results` gives. The `changes` are in the order of their verdicts' gravity."""

    base: Results
    new: Results
    changes: Sequence[Change]
    notes: Sequence[str]

    @property
    def has_regression(self) -> bool:
        return any(change.verdict == "regressed" for change in self.changes)

    def table(self) -> str:
        parts = [self._table(self.changes), self._tally(), *self.notes]
        return document(parts, is_markdown=False)  # type: ignore[arg-type]

    def markdown(self) -> str:
        """For a pull request. What is similar is folded away."""
        notable = [x for x in self.changes if x.verdict != "similar"]
        text = document([self._tally(), self._table(notable), *self.notes], is_markdown=True)
        if similar := self.changes[len(notable) :]:
            folded = self._table(similar).markdown()
            text += f"\n\n<details><summary>Similar</summary>\n\n{folded}\n\n</details>"
        return text

    def html(self) -> str:
        """One page with charts. It has no script, and loads nothing."""
        from lissom.suite.page import page

        return page(self)

    def json(self) -> str:
        changes = list(map(asdict, self.changes))
        content = {"has_regression": self.has_regression, "changes": changes, "notes": self.notes}
        return json.dumps(content, indent=2)

    def _tally(self) -> str:
        counts = Counter(change.verdict for change in self.changes)
        return ", ".join(f"{counts[verdict]} {verdict}" for verdict in VERDICTS)

    @staticmethod
    def _table(changes: Sequence[Change]) -> Table:
        def amount(value: float | None, name: str) -> str:
            if value is None:
                return ""
            metric = METRICS[name]
            return (
                f"{value:.0f}"
                if name == "kernels"
                else f"{figure(value, metric.scale)} {metric.unit}"
            )

        rows = [
            [
                *(x.verdict, x.name, x.detail or x.metric.replace("_", " ")),
                *(amount(x.base, x.metric), amount(x.new, x.metric)),
                "" if x.percent is None else f"{x.percent:+.1f}%",
            ]
            for x in changes
        ]
        return Table(["verdict", "name", "what", "base", "new", "change"], rows, text_columns=3)


def compare_results(
    base: Results | PathLike, new: Results | PathLike, thresholds: Mapping[str, float] | None = None
) -> Comparison:
    """`thresholds` are percentages for `latency`, `memory`, `size`, `compile_time`, `kernels`."""
    limits = {name: metric.threshold for name, metric in METRICS.items()}
    for name, percent in (thresholds or {}).items():
        if not isinstance(percent, Real) or not percent >= 0:
            raise Error(
                f"the threshold of {name} must be a percentage of at least 0, not {percent!r}"
            )
        limits[pick("metric", f"{name}".replace("-", "_"), METRICS)] = float(percent)
    base, new = (x if isinstance(x, Results) else load_results(x) for x in (base, new))
    changes: list[Change] = []
    for key in {**new.runs, **base.runs}:
        changes += _of_run(key, base.runs.get(key), new.runs.get(key), limits)
    for key in {**new.modules, **base.modules}:
        changes += _of_module(key, base.modules.get(key), new.modules.get(key), limits)
    changes.sort(key=lambda change: VERDICTS.index(change.verdict))
    return Comparison(base, new, changes, list(_notes(base, new)))


def _of_run(
    key: str, base: RunResult | None, new: RunResult | None, limits: Mapping[str, float]
) -> Iterator[Change]:
    if not (base and new and _has_figures(base) and _has_figures(new)):
        yield from _of_status(key, next(x.title for x in (new, base) if x), base, new)
        return
    (before, at_most_before), (after, at_most_after) = bounds(base), bounds(new)
    verdict = _verdict(after / at_most_before, at_most_after / before, limits["latency"])
    yield Change(key, new.title, "latency", verdict, before, after, 100 * (after / before - 1))
    yield from _exact(key, new.title, {"memory": (base.peak_bytes, new.peak_bytes)}, limits)


def _of_module(
    key: str, base: ModuleResult | None, new: ModuleResult | None, limits: Mapping[str, float]
) -> Iterator[Change]:
    name = next(x.name for x in (new, base) if x)
    if not (base and new and _has_figures(base) and _has_figures(new)):
        yield from _of_status(key, f"compiling {name}", base, new)
        return
    fields = {"size": "file_bytes", "compile_time": "compile_seconds", "kernels": "kernels"}
    pairs = {metric: (getattr(base, x), getattr(new, x)) for metric, x in fields.items()}
    yield from _exact(key, name, pairs, limits)


def _of_status(
    key: str, name: str, base: RunResult | ModuleResult | None, new: RunResult | ModuleResult | None
) -> Iterator[Change]:
    """Where a side has no figures. What is new and broken is a regression too."""
    change = functools.partial(Change, key, name, "status")
    was_broken = _is_broken(base)
    if new and _is_broken(new):
        problem = f"{'still ' * was_broken}{new.status}: {new.detail}"
        yield change("similar" if was_broken else "regressed", detail=problem)
    elif _has_figures(new):
        yield (
            change("improved", detail="works again")
            if was_broken
            else change("new", detail="not measured before")
        )
    elif was_broken or _has_figures(base):
        is_skipped = new and new.status == "skipped"
        yield change(
            "missing", detail=f"skipped: {new.detail}" if new and is_skipped else "not measured now"
        )


def _is_broken(result: RunResult | ModuleResult | None) -> bool:
    return result is not None and result.status in ("failed", "wrong")


def _has_figures(result: RunResult | ModuleResult | None) -> bool:
    if isinstance(result, RunResult):
        return bool(result.turns) and not _is_broken(result)
    return result is not None and result.status == "ok"


def _exact(
    key: str,
    name: str,
    pairs: Mapping[str, tuple[float | None, float | None]],
    limits: Mapping[str, float],
) -> Iterator[Change]:
    for metric, (base, new) in pairs.items():
        if base and new:
            ratio = new / base if abs(new - base) > METRICS[metric].slack else 1
            verdict = _verdict(ratio, ratio, limits[metric])
            yield Change(key, name, metric, verdict, base, new, 100 * (new / base - 1))


def _verdict(low: float, high: float, percent: float) -> Verdict:
    """From bounds on the ratio of new to base."""
    limit = percent / 100
    return "regressed" if low > 1 + limit else "improved" if high < 1 / (1 + limit) else "similar"


def _notes(base: Results, new: Results) -> Iterator[str]:
    for side, results in (("base", base), ("new", new)):
        if not results.is_complete:
            yield f"The {side} run is unfinished."
        if any(x.status == "ok" and len(x.turns) < AGREEING_TURNS for x in results.runs.values()):
            yield f"The {side} run has fewer than {AGREEING_TURNS} rounds, so noise may be flagged."
    pairs = [
        (base.runs[key].hardware, x.hardware) for key, x in new.runs.items() if key in base.runs
    ]
    texts = ((hardware_text(a), hardware_text(b)) for a, b in pairs if a and b)
    for before, after in dict.fromkeys(texts):
        if before != after:
            yield f"The hardware differs: {before} before, and {after} now."
    for key, module in new.modules.items():
        old = base.modules.get(key, module).source_checksum
        if old and module.source_checksum not in (old, None):
            yield f"The source of {module.name} has changed."
    for name in sorted(base.versions.keys() & new.versions.keys() - {"build"}):
        if base.versions[name] != new.versions[name]:
            yield f"{name} went from {base.versions[name]} to {new.versions[name]}."
