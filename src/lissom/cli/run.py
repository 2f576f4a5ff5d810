"""`lissom run`."""

from pathlib import Path
from typing import Annotated

import numpy as np
from typer import Option

from lissom.cli import options, terminal
from lissom.cli.arrays import Arrays, describe, dtype_text, finite_json
from lissom.cli.running import RunFlags, open_model
from lissom.errors import Error
from lissom.measure.leaves import check_outputs, flatten_outputs
from lissom.runtime.archives import write_archive
from lissom.runtime.inputs import Array

_STATISTICS = ("min", "mean", "max")
_SHOWN_STRINGS = 3


def run_model(
    location: options.Model,
    output: Annotated[
        Path | None, Option("--output", "-o", metavar="FILE.npz", help="Save the outputs, by name.")
    ] = None,
    dump: Annotated[
        Path | None, Option("--dump", metavar="FILE.npz", help="Save the values inside, by name.")
    ] = None,
    fuse: options.Fuse = True,
    *,
    flags: RunFlags,
    as_json: options.Json = False,
) -> None:
    """Run a model once. Inputs that are not given are made up."""
    model = flags.model(location, fuse=fuse)
    request = flags.inputs()
    for path in filter(None, (output, dump)):
        model.check_output(path, also_read=request.files)
    if output and dump and output.resolve() == dump.resolve():
        raise Error("--output and --dump need different files")

    with open_model(model, flags) as opened:
        check_outputs(opened.signature)
        profiler = opened.load_profiler() if dump else None
        inputs, result = request.run(profiler or opened.load(), opened.signature, flags.function)
        outputs = flatten_outputs(opened.signature, result)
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


def _shape_or_text(array: Array) -> str:
    if array.dtype.kind != "U":
        return terminal.format_shape(array.shape)
    if not array.ndim:
        return repr(array.item())
    shown = [
        *map(repr, array.ravel()[:_SHOWN_STRINGS].tolist()),
        *["..."] * (array.size > _SHOWN_STRINGS),
    ]
    return f"{terminal.format_shape(array.shape)} {', '.join(shown)}"


def _print_json(inputs: Arrays, outputs: Arrays) -> None:
    def summarise(name: str, array: Array) -> dict[str, object]:
        if array.dtype.kind == "U":
            return describe(name, array) | {"value": array.tolist()}
        return describe(name, array) | dict(finite_json(_statistics(array)))

    terminal.print_json(
        {
            "inputs": [describe(name, array) for name, array in inputs.items()],
            "outputs": [summarise(name, array) for name, array in outputs.items()],
        }
    )


def _statistics(array: Array) -> dict[str, float]:
    if array.size == 0 or array.dtype.kind == "U":
        return {}
    numbers = array.astype(np.float64)
    with np.errstate(all="ignore"):
        return {name: float(getattr(numbers, name)()) for name in _STATISTICS}
