"""Compares two runs of a suite."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from numbers import Real

from lissom.errors import Error
from lissom.reporting.tables import document
from lissom.runtime.paths import PathLike
from lissom.suite.changes import METRICS, Change, change_table, count_verdicts, find_changes
from lissom.suite.choices import pick
from lissom.suite.noise import AGREEING_TURNS
from lissom.suite.page import comparison_page
from lissom.suite.results import Results, load_results
from lissom.suite.summary import hardware_text


@dataclass(frozen=True)
class Comparison:
    """What changed between two runs of a suite.

    Attributes:
        changes: One for each metric of each run and module, with the regressions first.
        notes: What else differs, such as the hardware or a package's version.
    """

    base: Results
    new: Results
    changes: Sequence[Change]
    notes: Sequence[str]

    @property
    def has_regression(self) -> bool:
        """Whether any metric regressed, or any run or module broke."""
        return any(change.verdict == "regressed" for change in self.changes)

    def table(self) -> str:
        """The changes as text for a terminal."""
        return document([change_table(self.changes), count_verdicts(self.changes), *self.notes])

    def markdown(self) -> str:
        """The changes as a comment for a pull request. What is similar is folded away."""
        notable = change_table([x for x in self.changes if x.verdict != "similar"])
        text = document([count_verdicts(self.changes), notable, *self.notes], is_markdown=True)
        if similar := [x for x in self.changes if x.verdict == "similar"]:
            folded = change_table(similar).markdown()
            text += f"\n\n<details><summary>Similar</summary>\n\n{folded}\n\n</details>"
        return text

    def html(self) -> str:
        """One page with charts. It has no script, and loads nothing."""
        return comparison_page(self.base, self.new, self.changes, self.notes)

    def json(self) -> str:
        """`has_regression`, `changes` and `notes` as JSON."""
        changes = list(map(asdict, self.changes))
        content = {"has_regression": self.has_regression, "changes": changes, "notes": self.notes}
        return json.dumps(content, indent=2)


def compare_results(
    base: Results | PathLike, new: Results | PathLike, thresholds: Mapping[str, float] | None = None
) -> Comparison:
    """Finds what regressed and what improved from `base` to `new`.

    Args:
        base: The earlier results, or their file.
        new: The later results, or their file.
        thresholds: The change that counts, in percent, for any of `latency`, `memory`,
            `first_start`, `size`, `compile_time` and `kernels`.
    """
    percents = {name: metric.threshold for name, metric in METRICS.items()}
    for name, percent in (thresholds or {}).items():
        if not isinstance(percent, Real) or not percent >= 0:
            raise Error(
                f"the threshold of {name} must be a percentage of at least 0, not {percent!r}"
            )
        percents[pick("metric", f"{name}".replace("-", "_"), METRICS)] = float(percent)
    base, new = (x if isinstance(x, Results) else load_results(x) for x in (base, new))
    return Comparison(base, new, find_changes(base, new, percents), list(_notes(base, new)))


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
