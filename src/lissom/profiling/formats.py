"""A report as a table, CSV and a trace. Names come from models, so none is trusted."""

import csv as csv_module
import io
import json
from collections.abc import Callable, Container, Sequence
from typing import Any

from lissom.profiling.report import Report, Row

_SHOWN_NODES = 3
_CSV_COLUMNS = (
    *("name", "kind", "site", "device", "calls", "seconds", "mean_seconds", "min_seconds"),
    *("max_seconds", "share", "operations", "bytes", "gflops", "gflops_of_limit", "gbps"),
    *("gbps_of_limit", "inputs", "outputs", "shapes_vary", "nodes"),
)


def table(report: Report, rows: Sequence[Row]) -> str:
    def figure(key: str, scale: float, form: str) -> Callable[[Row], str]:
        return lambda row: "" if row[key] is None else format(row[key] * scale, form)

    def metric(name: str) -> Callable[[Row], str]:
        return lambda row: _count(row["metrics"][name]) if name in row["metrics"] else ""

    figures = [
        ("calls", lambda row: _count(row["calls"])),
        ("total, ms", figure("seconds", 1e3, ".3f")),
        ("share", figure("share", 1, ".1%")),
        *((f"{of}, µs", figure(f"{of}_seconds", 1e6, ".1f")) for of in ("mean", "min", "max")),
        ("GFLOP/s", figure("gflops", 1, ".1f")),
        ("of limit", figure("gflops_of_limit", 1, ".0%")),
        ("GB/s", figure("gbps", 1, ".1f")),
        ("of limit", figure("gbps_of_limit", 1, ".0%")),
        *((name, metric(name)) for name in _metric_names(rows)),
    ]
    texts = [
        ("device", lambda row: row["device"]),
        ("shapes", _shapes),
        ("nodes", lambda row: node_names(row["nodes"])),
    ]
    titles, cells = zip(("name", lambda row: row["name"]), *figures, *texts, strict=True)
    body = [[cell(row) for cell in cells] for row in rows]
    lines = aligned([titles, *body], range(1, len(figures) + 1))
    return "\n".join([*lines, "", *map(printable, (*summary(report), *report.notes))])


def aligned(rows: Sequence[Sequence[str]], figures: Container[int]) -> list[str]:
    """The columns whose numbers are in `figures` are aligned right."""
    columns = []
    for number, texts in enumerate(zip(*rows, strict=True)):
        cells, align = [*map(printable, texts)], str.rjust if number in figures else str.ljust
        columns.append([align(text, max(map(len, cells))) for text in cells])
    return ["  ".join(cells).rstrip() for cells in zip(*columns, strict=True)]


def summary(report: Report) -> list[str]:
    runs = f"{report.runs} run{'s' * (report.runs != 1)}"
    limits, threads = report.limits, f"{report.threads} thread{'s' * (report.threads != 1)}"
    span = f"a run, the mean of {runs}" if report.per_run else f"in {runs}"
    memory = f" Peak memory, without weights: {report.peak_bytes / 1e6:.3f} MB."
    ceilings = f"{limits['gflops']:.0f} GFLOP/s, and {limits['gbps']:.1f} GB/s from main memory"
    return [
        f"{report.seconds * 1e3:.3f} ms {span}." + memory * (report.events > 0),
        f"Target {report.target}, {threads}. Measured limits: {ceilings}.",
    ]


def printable(text: str) -> str:
    """On one line, with nothing that a terminal would obey."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def _count(count: float) -> str:
    return f"{count:,.0f}" if count == round(count) or count >= 100 else f"{count:.2f}"


def _shapes(row: Row) -> str:
    if not row["outputs"]:
        return ""
    # Weights and biases come last, and say least.
    inputs = [*row["inputs"][:2], *["..."] * (len(row["inputs"]) > 2)]
    note = " (varies)" if row["shapes_vary"] else ""
    return f"{', '.join(inputs)} -> {', '.join(row['outputs'])}{note}"


def node_names(nodes: Sequence[str]) -> str:
    hidden = len(nodes) - _SHOWN_NODES
    return ", ".join(nodes[:_SHOWN_NODES]) + f" and {hidden} more" * (hidden > 0)


def _metric_names(rows: Sequence[Row]) -> list[str]:
    return list(dict.fromkeys(name for row in rows for name in row["metrics"]))


def csv(rows: Sequence[Row]) -> str:
    text, metrics = io.StringIO(), _metric_names(rows)
    writer = csv_module.writer(text, lineterminator="\n")
    writer.writerow(map(_cell, (*_CSV_COLUMNS, *metrics)))
    for row in rows:
        values = (*(row[key] for key in _CSV_COLUMNS), *map(row["metrics"].get, metrics))
        writer.writerow(map(_cell, values))
    return text.getvalue()


def _cell(value: Any) -> Any:
    if not isinstance(value, str | list):
        return value
    # Some spreadsheets split at semicolons, so each item could start a cell.
    items = [value] if isinstance(value, str) else value
    return " | ".join(";".join(map(_no_formula, printable(item).split(";"))) for item in items)


def _no_formula(text: str) -> str:
    return f"'{text}" if text.lstrip(' "').startswith(("=", "+", "-", "@")) else text


def trace(report: Report) -> str:
    devices = list(dict.fromkeys(row["device"] for row in report.calls))
    events: list[dict[str, object]] = [
        {"name": "thread_name", "ph": "M", "pid": 1, "tid": number, "args": {"name": device}}
        for number, device in enumerate(devices, 1)
    ]
    for number, start, seconds in report.timeline:
        row = report.calls[int(number)]
        events.append(
            {
                "name": row["name"],
                "cat": row["kind"],
                "ph": "X",
                "ts": start * 1e6,
                "dur": seconds * 1e6,
                "pid": 1,
                "tid": devices.index(row["device"]) + 1,
                "args": {key: row[key] for key in ("nodes", "inputs", "outputs") if row[key]},
            }
        )
    return json.dumps({"traceEvents": events, "displayTimeUnit": "ms"})
