"""`lissom run`."""

import math
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray
from typer import Option

import lissom
from lissom.cli import options, terminal
from lissom.cli.arrays import Arrays, InputRequest, describe, write_archive
from lissom.cli.model import ModelArgument
from lissom.profiling.engines import lissom_engine

_STATISTICS = ("min", "mean", "max")


def run_model(
    location: options.Model,
    output: Annotated[
        Path | None, Option("--output", "-o", metavar="FILE.npz", help="Save the outputs, by name.")
    ] = None,
    archive: options.InputArchive = None,
    singles: options.InputFiles = None,
    dims: options.Dims = None,
    threads: options.Threads = None,
    target: options.Target = None,
    shapes: options.Shapes = None,
    precision: options.Precision = None,
    as_json: options.Json = False,
) -> None:
    """Run a model once. Inputs that are not given are made up."""
    model = ModelArgument(location, target, shapes, precision)
    request = InputRequest.read(archive, singles, dims)
    if output:
        model.check_output(output, also_read=request.files)

    executable = model.executable()
    inputs = request.inputs_for(executable._params())
    results = lissom_engine(lissom.VirtualMachine(executable, threads=threads))(inputs)
    names = [result.name for result in executable._results()]
    outputs = dict(zip(names, results, strict=True))

    if output:
        write_archive(output, outputs)
    if as_json:
        _print_json(inputs, outputs)
    else:
        _print_table(outputs)


def _print_table(outputs: Arrays) -> None:
    rows = [
        [name, str(array.dtype), terminal.format_shape(array.shape)]
        + [f"{value:.6g}" for value in _statistics(array).values()]
        for name, array in outputs.items()
    ]
    terminal.print_table(["output", "dtype", "shape", *_STATISTICS], rows, text_columns=3)


def _print_json(inputs: Arrays, outputs: Arrays) -> None:
    def summarise(name: str, array: NDArray[Any]) -> dict[str, object]:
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
    if array.size == 0:
        return {}
    values = array.astype(np.float64)
    with np.errstate(all="ignore"):
        return {name: float(getattr(values, name)()) for name in _STATISTICS}
