"""A profile, and its forms as text."""

import dataclasses
import json
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

from lissom.errors import LoadError
from lissom.profiling.schema import check_report

Row = dict[str, Any]

_FORMAT, _VERSION = "lissom-profile", 1


@dataclass(repr=False)
class Report:
    """Where the time went. docs/profiling.md describes the fields, and the keys of `calls`."""

    calls: list[Row]
    """A row for each place that calls a kernel, in running order, then the VM's own."""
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
        """Of all rows together."""
        return float(sum(row["seconds"] for row in self.calls))

    def by_kernel(self) -> list[Row]:
        """`calls`, with one row for all the places that call a kernel on the same shapes."""
        groups: dict[tuple[str, ...], list[Row]] = {}
        for row in self.calls:
            key = (row["name"], row["kind"], row["device"], *row["inputs"], *row["outputs"])
            groups.setdefault(key, []).append(row)
        return self._with_rates(list(map(_merged, groups.values())))

    def table(self, *, aggregate: bool = True, sort: bool = True) -> str:
        """For a terminal: `by_kernel()` or else `calls`, the slowest first or else in order."""
        from lissom.profiling.formats import table

        rows = self.by_kernel() if aggregate else self.calls
        return table(self, sorted(rows, key=lambda row: -row["seconds"]) if sort else rows)

    def csv(self) -> str:
        """A line for each of `calls`."""
        from lissom.profiling.formats import csv

        return csv(self.calls)

    def trace(self) -> str:
        """The timeline as JSON for Perfetto and chrome://tracing."""
        from lissom.profiling.formats import trace

        return trace(self)

    def html(self) -> str:
        """One page that needs no other file: the timeline, a roofline plot and the table."""
        from lissom.profiling.page import page

        return page(self)

    def json(self) -> str:
        """Everything, for `from_json`."""
        return json.dumps({"format": _FORMAT, "version": _VERSION, **dataclasses.asdict(self)})

    @staticmethod
    def from_json(text: str | bytes) -> "Report":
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

    metrics = dict.fromkeys(name for row in rows for name in row["metrics"])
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
