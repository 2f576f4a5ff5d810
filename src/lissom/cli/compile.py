"""`lissom compile`."""

import time
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import lissom
from lissom.cli import options, terminal
from lissom.cli.model import EXECUTABLE_SUFFIX, ModelArgument


def compile_model(
    location: Annotated[
        str,
        Argument(
            metavar="MODEL", help="An .onnx, .pt2 or .lir file, or hf://owner/repo/model.onnx."
        ),
    ],
    output: Annotated[
        Path | None,
        Option("--output", "-o", metavar="FILE.lsm", help="Default: MODEL's name with .lsm."),
    ] = None,
    target: options.Target = None,
    shapes: options.Shapes = None,
    precision: options.Precision = None,
    fuse: options.Fuse = True,
    as_json: options.Json = False,
) -> None:
    """Compile a model, for all its input sizes, into one file."""
    model = ModelArgument(location, target, shapes, precision, fuse=fuse)
    source = model.source(needed_by="compile")
    output = output or Path(source.stem + EXECUTABLE_SUFFIX)
    model.check_output(output)

    start = time.perf_counter()
    lissom.save(model.executable(), output)
    seconds = time.perf_counter() - start

    size = output.stat().st_size
    if as_json:
        terminal.print_json({"output": str(output), "bytes": size, "seconds": seconds})
    else:
        terminal.print_text(f"wrote {output} ({size / 1e6:.1f} MB) in {seconds:.1f} s")
