"""The rows of a profile as a table, CSV, a trace and an HTML page."""

import json
from collections.abc import Sequence
from pathlib import Path

from lissom.profiling.schema import Row
from lissom.reporting.tables import Table, format_csv
from lissom.reporting.text import format_names, printable

_ASSETS = Path(__file__).with_name("assets")
_SCRIPTS = ("common.js", "timeline.js", "roofline.js", "table.js", "main.js")
_NUMBER_COLUMNS = {
    # key: (title, scale, format)
    "seconds": ("total, ms", 1e3, ".3f"),
    "share": ("share", 1, ".1%"),
    **{f"{of}_seconds": (f"{of}, µs", 1e6, ".1f") for of in ("mean", "min", "max")},
    "gflops": ("GFLOP/s", 1, ".1f"),
    "gflops_of_limit": ("of limit", 1, ".0%"),
    "gbps": ("GB/s", 1, ".1f"),
    "gbps_of_limit": ("of limit", 1, ".0%"),
}
_CSV_COLUMNS = (
    *("name", "kind", "site", "device", "calls", "seconds", "mean_seconds", "min_seconds"),
    *("max_seconds", "share", "operations", "bytes", "gflops", "gflops_of_limit", "gbps"),
    *("gbps_of_limit", "inputs", "outputs", "shapes_vary", "nodes"),
)


def metric_names(rows: Sequence[Row]) -> list[str]:
    return list(dict.fromkeys(name for row in rows for name in row["metrics"]))


def table(rows: Sequence[Row]) -> Table:
    metrics = metric_names(rows)

    def cells(row: Row) -> list[str]:
        numbers = [
            "" if row[key] is None else format(row[key] * scale, spec)
            for key, (_, scale, spec) in _NUMBER_COLUMNS.items()
        ]
        counts = [_count(row["metrics"].get(name)) for name in metrics]
        texts = [row["device"], _shapes(row), format_names(row["nodes"])]
        return [row["name"], _count(row["calls"]), *numbers, *counts, *texts]

    titles = [title for title, _, _ in _NUMBER_COLUMNS.values()]
    header = ["name", "calls", *titles, *metrics, "device", "shapes", "nodes"]
    return Table(header, [*map(cells, rows)], [0, *range(len(header))[-3:]])


def _count(count: float | None) -> str:
    if count is None:
        return ""
    return f"{count:,.0f}" if count == round(count) or count >= 100 else f"{count:.2f}"


def _shapes(row: Row) -> str:
    if not row["outputs"]:
        return ""
    # The later inputs are mostly weights and biases, whose shapes tell the least.
    inputs = [*row["inputs"][:2], *["..."] * (len(row["inputs"]) > 2)]
    note = " (varies)" if row["shapes_vary"] else ""
    return f"{', '.join(inputs)} -> {', '.join(row['outputs'])}{note}"


def csv(rows: Sequence[Row]) -> str:
    metrics = metric_names(rows)
    lines = [[*map(row.get, _CSV_COLUMNS), *map(row["metrics"].get, metrics)] for row in rows]
    return format_csv([[*_CSV_COLUMNS, *metrics], *lines])


def trace(rows: Sequence[Row], timeline: Sequence[Sequence[float]]) -> str:
    """In Chrome's trace event format, with a thread for each device."""
    devices = list(dict.fromkeys(row["device"] for row in rows))
    events: list[dict[str, object]] = [
        {"name": "thread_name", "ph": "M", "pid": 1, "tid": number, "args": {"name": device}}
        for number, device in enumerate(devices, 1)
    ]
    for number, start, seconds in timeline:
        row = rows[int(number)]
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


def html(calls: Sequence[Row], kernels: Sequence[Row], **fields: object) -> str:
    """The scripts in `assets` draw the page. `fields` are the rest of the data that they read."""
    from lissom.reporting import pages  # it loads OpenSSL, which profiling does not need

    metrics = metric_names(calls)

    def shown(row: Row) -> Row:
        return row | {
            **{key: printable(row[key]) for key in ("name", "device")},
            **{key: [*map(printable, row[key])] for key in ("inputs", "outputs", "nodes")},
            "metrics": [*map(row["metrics"].get, metrics)],
        }

    data = fields | {
        "metrics": [*map(printable, metrics)],
        "calls": [*map(shown, calls)],
        "kernels": [*map(shown, kernels)],
    }
    body, style, *scripts = (
        (_ASSETS / name).read_text("utf-8") for name in ("body.html", "page.css", *_SCRIPTS)
    )
    return pages.page(
        "Lissom profile", pages.Markup(body), style=style, script="\n".join(scripts), data=data
    )
