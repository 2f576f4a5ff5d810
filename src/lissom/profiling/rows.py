"""Builds a report from the times that the profiler has summed for each call site."""

import functools
from collections.abc import Sequence

from lissom import _core
from lissom.profiling.device_limits import measure_limits
from lissom.profiling.report import Report
from lissom.profiling.schema import Row
from lissom.profiling.sites import SiteDetails
from lissom.profiling.tally import ALLOCATION, COPY, Tally, Totals
from lissom.runtime.device import CPU, Device, describe_accelerator

_EVENTS = {ALLOCATION: ("allocation", "allocation"), COPY: ("device copy", "copy")}


def make_report(
    tally: Tally,
    target: str,
    threads: int,
    devices: Sequence[Device],
    *,
    per_run: bool,
    notes: Sequence[str] = (),
) -> Report:
    """With `per_run`, counts and times are the mean of the runs. Otherwise they are the total."""
    runs = max(tally.runs, 1) if per_run else 1
    order = sorted(tally.totals, key=lambda site: site in _EVENTS)
    rows = []
    for index in order:
        site = None if index in _EVENTS else tally.sites[index]
        name, kind = (site.kernel, "kernel") if site else _EVENTS[index]
        device = devices[site.device if site else -(index == COPY)]
        rows.append(_row(name, kind, device, site, tally.totals[index], runs))
        rows[-1]["site"] = index if site else None
    rest = max(tally.seconds - sum(totals.seconds for totals in tally.totals.values()), 0)
    if rest or per_run:
        rows.append(_row("VM overhead", "overhead", CPU, None, Totals(tally.runs, rest), runs))
        rows[-1]["min_seconds"] = rows[-1]["max_seconds"] = None
    flops, bandwidth = _limits(threads, main := devices[-1])
    if not main.is_host:
        note = (
            f"The limits are those of {main}, {describe_accelerator(main)['name']}. Its events "
            "time its kernels. The profiler waits for each, so the overhead holds that latency."
        )
        notes = [*notes, note]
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


def _row(
    name: str, kind: str, device: Device, site: SiteDetails | None, totals: Totals, runs: int
) -> Row:
    def mean(count: int) -> float:
        return count // runs if count % runs == 0 else count / runs

    inputs, outputs = site.types(totals.sizes) if site else ([], [])
    return {
        "name": name,
        "kind": kind,
        "site": None,
        "device": str(device),
        "calls": mean(totals.calls),
        "seconds": totals.seconds / runs,
        "min_seconds": totals.least,
        "max_seconds": totals.most,
        "operations": mean(totals.operations),
        "bytes": mean(totals.bytes),
        "inputs": inputs,
        "outputs": outputs,
        "shapes_vary": totals.sizes_vary,
        "nodes": list(site.nodes) if site else [],
        "metrics": totals.metrics,
    }


@functools.cache
def _limits(threads: int, device: Device) -> tuple[float, float]:
    return _core.measure_limits(threads) if device.is_host else measure_limits(device)
