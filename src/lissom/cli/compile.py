"""`lissom compile`."""

import time
from pathlib import Path
from typing import Annotated

from typer import Option

from lissom.cli import options, terminal
from lissom.cli.model import ModelArgument
from lissom.cli.running import open_session
from lissom.errors import Error
from lissom.runtime.drivers import DRIVERS
from lissom.runtime.files import EXECUTABLE_SUFFIX, save, starts_like_executable


def compile_model(
    location: options.SourceModel,
    output: Annotated[
        Path | None,
        Option("--output", "-o", metavar="FILE.lsm", help="Default: MODEL's name with .lsm."),
    ] = None,
    *,
    compiling: options.CompileFlags,
    threads: Annotated[
        int | None,
        Option("--threads", min=1, metavar="N", help="Follow --tuning's verdicts for N threads."),
    ] = None,
    fuse: options.Fuse = True,
    device: options.Device = None,
    where: options.RemoteFlags,
    as_json: options.Json = False,
) -> None:
    """Compile a model, for all its input sizes, into one file."""
    if threads and not compiling.tuning:
        raise Error("--threads needs --tuning: a compiled model runs with any number")
    model = ModelArgument(location, compiling, fuse=fuse, threads=threads)
    source = model.source(needed_by="compile")
    output = output or _default_output(source)
    model.check_output(output)
    # A bare kind of accelerator is allowed, since the device still fills in its features.
    if where.config() and compiling.targets and compiling.targets not in ([x] for x in DRIVERS):
        raise Error("give --target, or a device to ask for its target, but not both")
    with open_session(where, device) as session:
        model = model.for_session(session)

    start = time.perf_counter()
    save(model.executable(), output)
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
        raise Error(
            f"refusing to overwrite '{output}', which is not a compiled model: "
            "name the output with -o"
        )
    return output
