"""`lissom tune`."""

import itertools
import signal
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from lissom.cli import options, terminal
from lissom.cli.arrays import InputRequest
from lissom.cli.model import ModelArgument
from lissom.errors import Error


def tune_model(
    location: options.SourceModel,
    output: Annotated[
        Path, Option("--output", "-o", metavar="FILE.db", help="The tuning file, new or to resume.")
    ] = Path("tuning.db"),
    seconds: Annotated[
        float | None, Option("--seconds", metavar="N", help="The budget (default: 300).")
    ] = None,
    trials: Annotated[
        int | None, Option("--trials", min=0, metavar="N", help="The budget, in candidates.")
    ] = None,
    plot: Annotated[
        Path | None, Option("--plot", metavar="FILE.png", help="Draw the latency over the trials.")
    ] = None,
    function: options.Function = "main",
    archives: Annotated[
        list[Path] | None,
        Option("--inputs", metavar="FILE.npz", help="A sample's inputs, by name."),
    ] = None,
    singles: options.InputFiles = None,
    dims: Annotated[
        list[str] | None,
        Option("--dim", metavar="NAME=SIZE,...", help="A dimension's typical size, or several."),
    ] = None,
    threads: options.Threads = None,
    targets: options.Targets = None,
    shapes: options.Shapes = None,
    precision: options.Precision = None,
    seed: Annotated[int, Option("--seed", metavar="N", help="For the search's draws.")] = 0,
    device: options.Device = None,
    *,
    where: options.RemoteFlags,
    as_json: options.Json = False,
) -> None:
    """Search for faster kernels, and record them for `lissom compile --tuning`."""
    from lissom.api import tune
    from lissom.tuning.report import plot_format

    model = ModelArgument(location, options.CompileFlags(targets, shapes))
    source = model.source(needed_by="tune")
    files: Sequence[Path | None] = archives or (None,)
    requests = [
        InputRequest.read(archive, singles, sizes)
        for archive, sizes in itertools.product(files, _sizes_in_turn(dims))
    ]
    read = [file for request in requests for file in request.files]
    model.check_output(output, also_read=read)
    if plot:
        plot_format(plot)
        model.check_output(plot, also_read=read)
        if plot.resolve() == output.resolve():
            raise Error("--output and --plot need different files")

    try:
        report = tune(
            source,
            output,
            target=model.only_target("tune"),
            seconds=seconds,
            trials=trials,
            inputs=[*requests],
            device=device,
            remote=where.config(),
            shapes=options.parse_shapes(shapes),
            precision=precision or "f32",
            function=function,
            threads=threads,
            seed=seed,
        )
    except KeyboardInterrupt:
        terminal.note(
            f"stopped: the finished trials are in {output}. Tune again to go on, or with "
            "--trials 0 for just the final validation, without which they are not applied."
        )
        raise typer.Exit(128 + signal.SIGINT) from None
    terminal.print_text(report.json() if as_json else report.table())
    if plot:
        report.plot(plot)
        terminal.note(f"wrote {plot}")


def _sizes_in_turn(dims: Sequence[str] | None) -> list[list[str]]:
    """The n-th sample takes the n-th size of each dimension that has several."""
    given = options.parse_assignments("--dim", dims, "n=16,128")
    lists = {name: sizes.split(",") for name, sizes in given.items()}
    count = max(map(len, lists.values()), default=1)
    for name, sizes in lists.items():
        if len(sizes) not in (1, count):
            raise Error(f"--dim {name} has {len(sizes)} sizes, but another has {count}")
    return [
        [f"{name}={sizes[n % len(sizes)].strip()}" for name, sizes in lists.items()]
        for n in range(count)
    ]
