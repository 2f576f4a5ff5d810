"""One run's results as tables, with each case's tools side by side."""

from __future__ import annotations

import itertools
import statistics
from collections import defaultdict
from collections.abc import Iterator, Sequence

from lissom.measure.engines import LISSOM, TITLES
from lissom.reporting.tables import Table, document
from lissom.reporting.text import format_number
from lissom.suite.results import Hardware, Results, RunResult
from lissom.suite.start_tables import start_table

_TITLES = {**TITLES, "pytorch": "PyTorch"}
_ROUNDING_ERROR = 1e-4
"""A peer's error is shown only where it exceeds this."""
_Case = dict[str, RunResult]
"""The runs that do the same work, by tool."""


def summarise(results: Results, *, is_markdown: bool = False) -> str:
    return document(_parts(results), is_markdown=is_markdown)


def hardware_text(hardware: Hardware) -> str:
    beside = f"accelerator {hardware.accelerator}, beside " if hardware.accelerator else ""
    return f"{beside}{hardware.processor} ({hardware.target}, {hardware.cpus} CPUs)"


def _parts(results: Results) -> Iterator[str | Table]:
    tools = {run.tool.removeprefix("py") for run in results.runs.values()} | {LISSOM}
    versions = [f"{name} {text}" for name, text in results.versions.items() if name in tools]
    state = "" if results.is_complete else ", unfinished"
    yield f"{results.started[:10]}, {', '.join(versions)}{state}"
    by_device = defaultdict(list)
    for run in results.runs.values():
        if run.turns and run.status in ("ok", "pending"):
            by_device[run.device, run.hardware].append(run)
    for (device, hardware), runs in by_device.items():
        yield f"{device}: {hardware_text(hardware or results.hardware)}"
        yield speed_table(calls := [run for run in runs if not run.start])
        yield memory_table(calls)
        for is_torch, is_first in itertools.product((False, True), (True, False)):
            yield start_table(runs, is_first=is_first, is_torch=is_torch)
    yield module_table(results)
    skipped = defaultdict(list)
    for run in results.runs.values():
        if run.status == "skipped":
            skipped[run.detail].append(run.title)
    for module in results.modules.values():
        if module.status == "skipped":
            skipped[module.detail].append(module.name)
    for reason, (first, *others) in skipped.items():
        yield f"skipped {first}{f' and {len(others)} more' * bool(others)}: {reason}"
    for module in results.modules.values():
        if module.status == "ok" and module.detail:
            yield f"note on {module.name}: {module.detail}"
    yield from (f"failed: {line}" for line in results.failures)


def group_by_case(runs: Sequence[RunResult]) -> list[tuple[str, _Case]]:
    """Each run of Lissom has a row, with the peers' runs of its case. Other runs get their own."""
    rows: list[tuple[RunResult, _Case]] = [(x, {LISSOM: x}) for x in runs if x.tool == LISSOM]
    for run in (x for x in runs if x.tool != LISSOM):
        vacant = [(x, row) for x, row in rows if x.case == run.case and run.tool not in row]
        is_ambiguous = sum((x.case, x.tool) == (run.case, run.tool) for x in runs) > 1
        chosen = [row for x, row in vacant if x.name == run.name or not is_ambiguous]
        for row in chosen:
            row[run.tool] = run
        if not chosen:
            rows.append((run, {run.tool: run}))
    return [(first.name, row) for first, row in rows]


def speedup(case: _Case) -> float | None:
    """Lissom's, over the fastest peer."""
    seconds = {tool: run.seconds for tool, run in case.items() if run.seconds}
    ours = seconds.pop(LISSOM, None)
    return min(seconds.values()) / ours if ours and seconds else None


def _tools(runs: Sequence[RunResult]) -> list[str]:
    return [tool for tool in _TITLES if any(run.tool == tool for run in runs)]


def speed_table(runs: Sequence[RunResult]) -> Table:
    tools = _tools(runs)
    rows, speedups, others = [], [], [tool for tool in tools if tool != LISSOM]
    for name, case in group_by_case(runs):
        ours, seconds = case.get(LISSOM), {tool: run.seconds for tool, run in case.items()}
        row = [name, *(format_number(seconds.get(tool), 1e3) for tool in tools), "", "", ""]
        if ratio := speedup(case):
            speedups.append(ratio)
            row[-3] = f"{ratio:.2f}"
        if ours:
            row[-2] = "" if ours.share_of_limit is None else f"{ours.share_of_limit:.0%}"
            row[-1] = "unchecked" if ours.error is None else f"{ours.error:.1e}"
        errors = [case[x].error if x in case else None for x in others]
        rows.append(row + [f"{x:.1e}" if x and x > _ROUNDING_ERROR else "" for x in errors])
    if len(speedups) > 1:
        mean = f"{statistics.geometric_mean(speedups):.2f}"
        rows.append(["geometric mean", *[""] * len(tools), mean, *[""] * (2 + len(others))])
    header = ["case", *(f"{_TITLES[tool]}, ms" for tool in tools), "speed-up", "of limit", "error"]
    header += [f"{_TITLES[tool]}'s" for tool in others]
    return Table(header, rows).without_empty_columns()


def memory_table(runs: Sequence[RunResult]) -> Table:
    rows, tools = [], _tools(runs)
    for name, case in group_by_case(runs):
        row = [case.get(tool) for tool in tools]
        starts = [format_number(run.first_result_seconds, 1e3, 0) if run else "" for run in row]
        peaks = [format_number(run.peak_bytes, 1e-6, 0) if run else "" for run in row]
        activations = format_number(case[LISSOM].activation_bytes, 1e-6) if LISSOM in case else ""
        rows.append([name, *starts, *peaks, activations])
    starts, peaks = ([f"{_TITLES[x]} {what}" for x in tools] for what in ("start, ms", "peak, MB"))
    return Table(["case", *starts, *peaks, "activations, MB"], rows).without_empty_columns()


def module_table(results: Results) -> Table:
    rows = [
        [
            module.name,
            format_number(module.compile_seconds, digits=1),
            format_number(module.compile_peak_bytes, 1e-6, 0),
            format_number(module.file_bytes, 1e-6, 1),
            str(module.kernels),
        ]
        for module in results.modules.values()
        if module.status == "ok"
    ]
    return Table(["module", "compile, s", "its peak, MB", "file, MB", "kernels"], rows)
