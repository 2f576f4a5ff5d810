"""`lissom bench`."""

from collections.abc import Mapping
from functools import partial
from typing import Annotated

from typer import Option

from lissom.cli import options, terminal
from lissom.cli.arrays import describe, finite_json
from lissom.cli.running import RunFlags, open_model
from lissom.errors import Error
from lissom.measure.engines import (
    LISSOM,
    TITLES,
    engine_errors,
    lissom_engine,
    parse_peers,
    peer_engine,
)
from lissom.measure.leaves import nest_inputs
from lissom.measure.timing import time_engines, timer_of
from lissom.runtime.timing import BenchmarkResult
from lissom.runtime.vm import VirtualMachine


def bench_model(
    location: options.Model,
    against: Annotated[
        str, Option("--against", metavar="ENGINE,...", help="Race onnxruntime, openvino or both.")
    ] = "",
    rounds: Annotated[
        int, Option("--rounds", min=1, metavar="N", help="Turns for each engine.")
    ] = 5,
    *,
    flags: RunFlags,
    as_json: options.Json = False,
) -> None:
    """Time a model, alone or against other engines."""
    model = flags.model(location)
    request = flags.inputs()
    if flags.where.config() and against:
        raise Error("--against races engines on this machine, and cannot on another")
    sources = {
        peer: model.source(needed_by="--against", for_peers=True) for peer in parse_peers(against)
    }
    if sources and not model.is_onnx:
        raise Error(f"--against needs an ONNX model, which '{location}' is not")

    with open_model(model, flags) as opened:
        vm, function = opened.load(), flags.function
        arrays, _ = request.run(vm, opened.signature, function)
        inputs = nest_inputs(opened.signature, arrays)
        titles = ", ".join(TITLES[name] for name in (LISSOM, *sources))
        terminal.note(f"timing {titles} (threads: {vm.threads})")
        if isinstance(vm, VirtualMachine):
            engines = {LISSOM: lissom_engine(vm, function)} | {
                peer: peer_engine(peer, path, vm.threads, flags.compiling.precision or "f32")
                for peer, path in sources.items()
            }
            errors = engine_errors(engines, inputs)
            timers = {name: timer_of(engine, inputs) for name, engine in engines.items()}
        else:  # it is timed on its device, without the network
            timer = partial(vm.benchmark, None, inputs, func_name=function, end_to_end=True)
            errors, timers = {}, {LISSOM: timer}
        times = time_engines(timers, rounds)
    if as_json:
        described = [describe(name, array) for name, array in arrays.items()]
        results = {
            name: {"median_seconds": x.median, "error": errors.get(name), "samples": x.results}
            for name, x in times.items()
        }
        report = {"threads": vm.threads, "inputs": described, "engines": results}
        terminal.print_json(finite_json(report))
    else:
        _print_table(times, errors)


def _print_table(times: Mapping[str, BenchmarkResult], errors: Mapping[str, float]) -> None:
    def cells(name: str, result: BenchmarkResult) -> dict[str, str]:
        row = {
            "engine": TITLES[name],
            "median, ms": f"{result.median * 1e3:.3f}",
            "min, ms": f"{result.min * 1e3:.3f}",
            "max, ms": f"{result.max * 1e3:.3f}",
        }
        if len(times) > 1:
            row["Lissom / engine"] = f"{times[LISSOM].median / result.median:.2f}"
        if name in errors:
            row["error"] = f"{errors[name]:.1e}"
        return row

    rows = [cells(name, result) for name, result in times.items()]
    terminal.print_table(list(rows[0]), [list(row.values()) for row in rows], text_columns=1)
