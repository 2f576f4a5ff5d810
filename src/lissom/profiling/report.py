"""The result of profiling."""

import dataclasses
import json
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass

from lissom.errors import LoadError
from lissom.profiling import formats
from lissom.profiling.schema import Row, check_report
from lissom.reporting.text import printable

_FORMAT, _VERSION = "lissom-profile", 1


@dataclass(repr=False)
class Report:
    """Where a model's time went. docs/guides/profiling.md lists the keys of a row.

    Attributes:
        calls: A row for each call site of a kernel, in running order, and then the VM's own rows.
        per_run: Whether the rows are the mean of the `runs`, or their total.
        peak_bytes: The most memory that a run held, without weights and inputs.
        limits: The device's measured peak `gflops` and `gbps`.
        timeline: `[row, start, seconds]` for the first of the last run's `events`.
    """

    calls: list[Row]
    _: KW_ONLY
    runs: int
    per_run: bool
    target: str
    threads: int
    peak_bytes: int
    limits: dict[str, float]
    timeline: list[list[float]]
    events: int
    notes: list[str]

    def __post_init__(self) -> None:
        self.calls = self._with_rates(self.calls)

    @property
    def seconds(self) -> float:
        """The time of all rows together."""
        return float(sum(row["seconds"] for row in self.calls))

    def by_kernel(self) -> list[Row]:
        """`calls`, with one row for all the call sites of a kernel that have the same shapes."""
        groups: dict[tuple[str, ...], list[Row]] = {}
        for row in self.calls:
            key = (row["name"], row["kind"], row["device"], *row["inputs"], *row["outputs"])
            groups.setdefault(key, []).append(row)
        return self._with_rates(list(map(_merged, groups.values())))

    def table(self, *, aggregate: bool = True, sort: bool = True) -> str:
        """The profile as text for a terminal.

        Args:
            aggregate: Show `by_kernel()` in the place of `calls`.
            sort: Put the slowest row first, in the place of the running order.
        """
        rows = self.by_kernel() if aggregate else self.calls
        table = formats.table(sorted(rows, key=lambda row: -row["seconds"]) if sort else rows)
        return "\n".join([table.text(), "", *map(printable, (*self._summary(), *self.notes))])

    def csv(self) -> str:
        """CSV with a line for each of `calls`."""
        return formats.csv(self.calls)

    def trace(self) -> str:
        """The timeline as JSON for Perfetto and chrome://tracing."""
        return formats.trace(self.calls, self.timeline)

    def html(self) -> str:
        """One page that needs no other file: the timeline, a roofline plot and the table."""
        return formats.html(
            self.calls,
            self.by_kernel(),
            summary=[*map(printable, self._summary())],
            notes=[*map(printable, self.notes)],
            limits=self.limits,
            timeline=self.timeline,
            events=self.events,
        )

    def json(self) -> str:
        """The whole profile as JSON, which `from_json` reads."""
        return json.dumps({"format": _FORMAT, "version": _VERSION, **dataclasses.asdict(self)})

    @staticmethod
    def from_json(text: str | bytes) -> "Report":
        """Reads what `json` wrote.

        Raises:
            LoadError: The text is not a profile, or is of another version of the format.
        """
        try:
            content = json.loads(text)
            if content.pop("format") != _FORMAT:
                raise ValueError("it is of another format")
            if (version := content.pop("version")) != _VERSION:
                raise LoadError(f"the profile has version {version}, and this reads {_VERSION}")
            check_report(content)
            return Report(**content)
        except KeyError as error:
            raise LoadError(f"this is not a profile from Report.json(): it lacks {error}") from None
        except (ValueError, TypeError, AttributeError, RecursionError) as error:
            raise LoadError(f"this is not a profile from Report.json(): {error}") from None

    def __str__(self) -> str:
        return self.table()

    def __repr__(self) -> str:
        return f"<lissom.Report: {len(self.calls)} rows, {self.seconds * 1e3:.4g} ms>"

    def _summary(self) -> list[str]:
        runs = f"{self.runs} run{'s' * (self.runs != 1)}"
        limits, threads = self.limits, f"{self.threads} thread{'s' * (self.threads != 1)}"
        span = f"a run, the mean of {runs}" if self.per_run else f"in {runs}"
        memory = f" Peak memory, without weights: {self.peak_bytes / 1e6:.3f} MB."
        peaks = f"{limits['gflops']:.0f} GFLOP/s, and {limits['gbps']:.1f} GB/s from main memory"
        return [
            f"{self.seconds * 1e3:.3f} ms {span}." + memory * (self.events > 0),
            f"Target {self.target}, {threads}. Measured limits: {peaks}.",
        ]

    def _with_rates(self, rows: Sequence[Row]) -> list[Row]:
        total = self.seconds

        def rates(row: Row) -> Row:
            seconds, is_kernel = row["seconds"], row["kind"] == "kernel"
            result = {
                "mean_seconds": seconds / row["calls"] if row["calls"] else 0.0,
                "share": seconds / total if total else 0.0,
            }
            for name, amount in (("gflops", row["operations"]), ("gbps", row["bytes"])):
                result[name] = rate = amount / seconds / 1e9 if is_kernel and seconds else None
                result[f"{name}_of_limit"] = rate and rate / self.limits[name]
            return result

        return [row | rates(row) for row in rows]


def _merged(rows: Sequence[Row]) -> Row:
    if len(rows) == 1:
        return rows[0]

    def known(key: str) -> list[float]:
        return [row[key] for row in rows if row[key] is not None]

    metrics = formats.metric_names(rows)
    return rows[0] | {
        **{
            key: sum(row[key] for row in rows)
            for key in ("calls", "seconds", "operations", "bytes")
        },
        "site": None,
        "min_seconds": min(known("min_seconds"), default=None),
        "max_seconds": max(known("max_seconds"), default=None),
        "shapes_vary": any(row["shapes_vary"] for row in rows),
        "nodes": list(dict.fromkeys(node for row in rows for node in row["nodes"])),
        "metrics": {name: sum(row["metrics"].get(name, 0) for row in rows) for name in metrics},
    }
