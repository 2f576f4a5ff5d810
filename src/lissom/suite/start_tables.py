"""The tables of the runs that measure starts, with interfaces and peers side by side."""

from __future__ import annotations

import statistics
from collections import defaultdict
from collections.abc import Sequence

from lissom.measure.engines import LISSOM, TITLES
from lissom.reporting.tables import Table
from lissom.reporting.text import format_number
from lissom.suite.results import RunResult

_COLUMNS = {
    (LISSOM, "session"): "InferenceSession",
    (LISSOM, "compile"): "compile",
    (LISSOM, "load"): "load",
    (LISSOM, "torch"): "torch.compile",
    ("onnxruntime", "session"): TITLES["onnxruntime"],
    ("openvino", "session"): TITLES["openvino"],
    ("pytorch", "torch"): "PyTorch",
}
_RIVALS = {"session": "onnxruntime", "torch": "pytorch"}
"""The tool that a user of that interface would have without Lissom."""


def start_table(runs: Sequence[RunResult], *, is_first: bool, is_torch: bool = False) -> Table:
    """Each cell has the best turn's seconds, and the median of the turns' peak memory."""
    cases: dict[str, list[dict[tuple[str, str | None], RunResult]]] = defaultdict(list)
    for run in runs:
        if run.start and run.turns and (run.start == "torch") == is_torch:
            key, rows = (run.tool, run.start), cases[run.case]
            if all(key in row for row in rows):
                rows.append({})
            next(row for row in rows if key not in row)[key] = run
    interface = "torch" if is_torch else "session"
    compared = [(LISSOM, interface), (_RIVALS[interface], interface)]
    lines, ratios = [], []
    for row in (row for rows in cases.values() for row in rows):
        figures = {key: _figures(run, is_first) for key, run in row.items()}
        cells = [_cell(*figures[key]) if key in figures else "" for key in _COLUMNS]
        times = [figures[key][0] for key in compared if key in figures]
        ratios += (ratio := [times[0] / times[1]] if len(times) == len(compared) else [])
        named = next(iter(row.values()))
        name = named.name.removesuffix(f", {named.start}")
        lines.append([name, *cells, f"{ratio[0]:.2f}" if ratio else ""])
    if len(ratios) > 1:
        mean = statistics.geometric_mean(ratios)
        lines.append(["geometric mean", *[""] * len(_COLUMNS), f"{mean:.2f}"])
    title = f"{'first' if is_first else 'second'} start, s (peak, MB)"
    quotient = " / ".join(_COLUMNS[key] for key in compared)
    return Table([title, *_COLUMNS.values(), quotient], lines).without_empty_columns()


def _figures(run: RunResult, is_first: bool) -> tuple[float, float]:
    if is_first:
        peaks = [turn.first_start_peak_bytes or 0 for turn in run.turns]
        return run.first_start_seconds or 0, statistics.median(peaks)
    return run.seconds or 0, run.peak_bytes or 0


def _cell(seconds: float, peak_bytes: float) -> str:
    return f"{format_number(seconds, digits=2)} ({format_number(peak_bytes, 1e-6, 0)})"
