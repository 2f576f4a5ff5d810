"""Turns a tally into a report."""

import functools
from collections.abc import Sequence
from typing import Any

from lissom import _core
from lissom.profiling.report import Report
from lissom.profiling.sites import Site
from lissom.profiling.tally import ALLOCATION, Tally, Totals
from lissom.runtime.device import CPU


def make_report(
    tally: Tally, target: str, threads: int, *, per_run: bool, notes: Sequence[str] = ()
) -> Report:
    """With `per_run`, counts and times are those of an average run, and otherwise of all."""
    runs = max(tally.runs, 1) if per_run else 1
    order = sorted(tally.totals, key=lambda site: site == ALLOCATION)
    rows = [
        _row(site, None if site == ALLOCATION else tally.sites[site], tally.totals[site], runs)
        for site in order
    ]
    rest = max(tally.seconds - sum(totals.seconds for totals in tally.totals.values()), 0)
    if rest or per_run:
        overhead = _row(None, None, Totals(tally.runs, rest), runs)
        rows.append(overhead | {"name": "VM overhead", "kind": "overhead"})
        rows[-1]["min_seconds"] = rows[-1]["max_seconds"] = None
    flops, bandwidth = _limits(threads)
    position = {site: number for number, site in enumerate(order)}
    return Report(
        rows,
        runs=tally.runs,
        per_run=per_run,
        target=target,
        threads=threads,
        peak_bytes=tally.peak_bytes,
        limits={"gflops": flops / 1e9, "gbps": bandwidth / 1e9},
        timeline=[[position[site], start, seconds] for site, start, seconds in tally.timeline],
        events=tally.events,
        notes=list(notes),
    )


def _row(index: int | None, site: Site | None, totals: Totals, runs: int) -> dict[str, Any]:
    def each(count: int) -> float:
        return count // runs if count % runs == 0 else count / runs

    inputs, outputs = site.types(totals.sizes) if site else ([], [])
    return {
        "name": site.kernel if site else "allocation",
        "kind": "kernel" if site else "allocation",
        "site": index if site else None,
        "device": str(CPU),
        "calls": each(totals.calls),
        "seconds": totals.seconds / runs,
        "min_seconds": totals.least,
        "max_seconds": totals.most,
        "operations": each(totals.operations),
        "bytes": each(totals.bytes),
        "inputs": inputs,
        "outputs": outputs,
        "shapes_vary": totals.sizes_vary,
        "nodes": list(site.nodes) if site else [],
        "metrics": totals.metrics,
    }


@functools.cache
def _limits(threads: int) -> tuple[float, float]:
    return _core.measure_limits(threads)
