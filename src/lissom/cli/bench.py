"""`lissom bench`."""

from collections.abc import Mapping
from typing import Annotated

from typer import Option

import lissom
from lissom.cli import options, terminal
from lissom.cli.arrays import InputRequest, describe
from lissom.cli.model import ModelArgument
from lissom.cli.values import nest_inputs
from lissom.profiling.engines import (
    LISSOM,
    REFERENCE,
    TITLES,
    lissom_engine,
    parse_peers,
    peer_engine,
)
from lissom.profiling.race import DEFAULT_ROUNDS, Standing, race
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
    target: options.Target = None,
    shapes: options.Shapes = None,
    precision: options.Precision = None,
    as_json: options.Json = False,
) -> None:
    """Time a model, alone or against other engines."""
    model = ModelArgument(location, target, shapes, precision, constants)
    request = InputRequest.read(archive, singles, dims)
    sources = {peer: model.source(needed_by="--against") for peer in parse_peers(against)}

    if sources and not model.is_onnx:
        raise lissom.Error(f"--against needs an ONNX model, which '{location}' is not")

    executable = model.runnable()
    declared = signature(executable, function)
    vm = lissom.VirtualMachine(executable, threads=threads)
    inputs, _ = request.run(vm, declared, function)
    engines = {LISSOM: lissom_engine(vm, function)}
    engines |= {peer: peer_engine(peer, source, vm.threads) for peer, source in sources.items()}

    terminal.note(f"timing {', '.join(TITLES[name] for name in engines)} (threads: {vm.threads})")
    standings = race(
        engines, nest_inputs(declared, inputs), reference=engines.get(REFERENCE), rounds=rounds
    )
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
