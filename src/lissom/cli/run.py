"""`lissom run`."""

import math
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray
from typer import Option

import lissom
from lissom.cli import options, terminal
from lissom.cli.arrays import Arrays, InputRequest, describe, dtype_text
from lissom.cli.model import ModelArgument
from lissom.cli.place import open_place, parse_place
from lissom.measure.leaves import check_outputs, flatten_outputs
from lissom.runtime.archives import write_archive
from lissom.runtime.signature import signature

_STATISTICS = ("min", "mean", "max")


def run_model(
    location: options.Model,
    output: Annotated[
        Path | None, Option("--output", "-o", metavar="FILE.npz", help="Save the outputs, by name.")
    ] = None,
    dump: Annotated[
        Path | None, Option("--dump", metavar="FILE.npz", help="Save the values inside, by name.")
    ] = None,
    fuse: options.Fuse = True,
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
    """Run a model once. Inputs that are not given are made up."""
    model = ModelArgument(
        location, targets, shapes, precision, constants, fuse, tuning=tuning, threads=threads
    )
    request = InputRequest.read(archive, singles, dims)
    for path in filter(None, (output, dump)):
        model.check_output(path, also_read=request.files)
    if output and dump and output.resolve() == dump.resolve():
        raise lissom.Error("--output and --dump need different files")

    with open_place(parse_place(remote, pool, key), device) as place:
        executable = place.aim(model).runnable()
        declared = signature(executable, function)
        check_outputs(declared)
        profiler = place.profiler(executable, threads) if dump else None
        vm = profiler or place.machine(executable, threads)
        inputs, result = request.run(vm, declared, function)
        outputs = flatten_outputs(declared, result)
        if output:
            write_archive(output, outputs)
        if dump and profiler:
            terminal.note(f"wrote {len(profiler.debug_dump(dump))} values to {dump}")
    if as_json:
        _print_json(inputs, outputs)
    else:
        _print_table(outputs)


def _print_table(outputs: Arrays) -> None:
    rows = [
        [name, dtype_text(array), _shape_or_text(array)]
        + [f"{value:.6g}" for value in _statistics(array).values()]
        for name, array in outputs.items()
    ]
    terminal.print_table(["output", "dtype", "shape", *_STATISTICS], rows, text_columns=3)


def _shape_or_text(array: NDArray[Any]) -> str:
    return repr(array.item()) if array.dtype.kind == "U" else terminal.format_shape(array.shape)


def _print_json(inputs: Arrays, outputs: Arrays) -> None:
    def summarise(name: str, array: NDArray[Any]) -> dict[str, object]:
        if array.dtype.kind == "U":
            return describe(name, array) | {"value": array.item()}
        return describe(name, array) | {
            key: value if math.isfinite(value) else str(value)  # JSON has no NaN or infinity
            for key, value in _statistics(array).items()
        }

    terminal.print_json(
        {
            "inputs": [describe(name, array) for name, array in inputs.items()],
            "outputs": [summarise(name, array) for name, array in outputs.items()],
        }
    )


def _statistics(array: NDArray[Any]) -> dict[str, float]:
    if array.size == 0 or array.dtype.kind == "U":
        return {}
    numbers = array.astype(np.float64)
    with np.errstate(all="ignore"):
        return {name: float(getattr(numbers, name)()) for name in _STATISTICS}
