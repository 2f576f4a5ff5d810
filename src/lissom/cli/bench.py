"""`lissom bench`."""

from collections.abc import Mapping
from functools import partial
from typing import Annotated

from typer import Option

import lissom
from lissom.cli import options, terminal
from lissom.cli.arrays import InputRequest, describe
from lissom.cli.model import ModelArgument
from lissom.cli.place import open_place, parse_place
from lissom.measure.engines import (
    LISSOM,
    REFERENCE,
    TITLES,
    lissom_engine,
    parse_peers,
    peer_engine,
)
from lissom.measure.leaves import nest_inputs
from lissom.measure.timing import DEFAULT_ROUNDS, Standing, race, run_alone
from lissom.runtime.signature import signature


def bench_model(
    location: options.Model,
    against: Annotated[
        str, Option("--against", metavar="ENGINE,...", help="Race onnxruntime, openvino or both.")
    ] = "",
    rounds: Annotated[
        int, Option("--rounds", min=1, metavar="N", help="Turns for each engine.")
    ] = DEFAULT_ROUNDS,
    function: options.Function = "main",
    constants: options.Constants = None,
    archive: options.InputArchive = None,
    singles: options.InputFiles = None,
    dims: options.Dims = None,
    threads: options.Threads = None,
    targets: options.Targets = None,
    shapes: options.Shapes = None,
    precision: options.Precision = None,
    tuning: options.Tuning = None,
    device: options.Device = None,
    remote: options.Remote = None,
    pool: options.Pool = None,
    key: options.Key = None,
    as_json: options.Json = False,
) -> None:
    """Time a model, alone or against other engines."""
    model = ModelArgument(
        location, targets, shapes, precision, constants, tuning=tuning, threads=threads
    )
    request = InputRequest.read(archive, singles, dims)
    config = parse_place(remote, pool, key)
    if config and against:
        raise lissom.Error("--against races engines on this machine, and cannot on another")
    sources = {
        peer: model.source(needed_by="--against", for_peers=True) for peer in parse_peers(against)
    }

    if sources and not model.is_onnx:
        raise lissom.Error(f"--against needs an ONNX model, which '{location}' is not")

    with open_place(config, device) as place:
        executable = place.aim(model).runnable()
        declared = signature(executable, function)
        vm = place.machine(executable, threads)
        inputs, _ = request.run(vm, declared, function)
        nested = nest_inputs(declared, inputs)
        titles = ", ".join(TITLES[name] for name in (LISSOM, *sources))
        terminal.note(f"timing {titles} (threads: {vm.threads})")
        if isinstance(vm, lissom.VirtualMachine):
            engines = {LISSOM: lissom_engine(vm, function)}
            engines |= {
                peer: peer_engine(peer, path, vm.threads, precision or "f32")
                for peer, path in sources.items()
            }
            standings = race(engines, nested, reference=engines.get(REFERENCE), rounds=rounds)
        else:
            timer = partial(vm.benchmark, None, nested, func_name=function, end_to_end=True)
            standings = {LISSOM: run_alone(timer, rounds)}
    if as_json:
        terminal.print_json(
            {
                "threads": vm.threads,
                "inputs": [describe(name, array) for name, array in inputs.items()],
                "engines": {name: standing.as_json() for name, standing in standings.items()},
            }
        )
    else:
        _print_table(standings)


def _print_table(standings: Mapping[str, Standing]) -> None:
    def cells(name: str, standing: Standing) -> dict[str, str]:
        row = {
            "engine": TITLES[name],
            "median, ms": f"{standing.median * 1e3:.3f}",
            "min, ms": f"{min(standing.samples) * 1e3:.3f}",
            "max, ms": f"{max(standing.samples) * 1e3:.3f}",
        }
        if len(standings) > 1:
            row["Lissom / engine"] = f"{standings[LISSOM].median / standing.median:.2f}"
        if standing.error is not None:
            row["error"] = f"{standing.error:.1e}"
        return row

    rows = [cells(name, standing) for name, standing in standings.items()]
    terminal.print_table(list(rows[0]), [list(row.values()) for row in rows], text_columns=1)
