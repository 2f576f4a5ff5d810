"""`lissom compile`."""

import time
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import lissom
from lissom.cli import options, terminal
from lissom.cli.model import EXECUTABLE_SUFFIX, ModelArgument
from lissom.cli.place import open_place, parse_place
from lissom.runtime.files import starts_like_executable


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
    targets: options.Targets = None,
    shapes: options.Shapes = None,
    precision: options.Precision = None,
    tuning: options.Tuning = None,
    threads: Annotated[
        int | None,
        Option("--threads", min=1, metavar="N", help="Follow --tuning's verdicts for N threads."),
    ] = None,
    fuse: options.Fuse = True,
    device: options.Device = None,
    remote: options.Remote = None,
    pool: options.Pool = None,
    key: options.Key = None,
    as_json: options.Json = False,
) -> None:
    """Compile a model, for all its input sizes, into one file."""
    if threads and not tuning:
        raise lissom.Error("--threads needs --tuning: a compiled model runs with any number")
    model = ModelArgument(
        location, targets, shapes, precision, fuse=fuse, tuning=tuning, threads=threads
    )
    source = model.source(needed_by="compile")
    output = output or _default_output(source)
    model.check_output(output)
    config = parse_place(remote, pool, key)
    if config and targets and targets != ["opencl"]:
        raise lissom.Error("give --target, or a device to ask for its target, but not both")
    with open_place(config, device) as place:
        model = place.aim(model)

    start = time.perf_counter()
    lissom.save(model.executable(), output)
    seconds = time.perf_counter() - start

    size = output.stat().st_size
    if as_json:
        terminal.print_json({"output": str(output), "bytes": size, "seconds": seconds})
    else:
        terminal.print_text(f"wrote {output} ({size / 1e6:.1f} MB) in {seconds:.1f} s")


def _default_output(source: Path) -> Path:
    """It may replace an earlier build, but no other file, since the user has not named it."""
    output = Path(source.stem + EXECUTABLE_SUFFIX)
    if output.is_file() and output.stat().st_size and not starts_like_executable(output):
        raise lissom.Error(
            f"refusing to overwrite '{output}', which is not a compiled model: "
            "name the output with -o"
        )
    return output
