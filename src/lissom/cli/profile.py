"""`lissom profile`."""

from pathlib import Path
from typing import Annotated

from typer import Option

import lissom
from lissom.cli import options, terminal
from lissom.cli.arrays import InputRequest
from lissom.cli.model import ModelArgument
from lissom.cli.place import open_place, parse_place
from lissom.measure.leaves import nest_inputs
from lissom.runtime.paths import write_atomically
from lissom.runtime.signature import signature

_FORMATS = ("table", "csv", "json", "trace", "html")
_SUFFIXES = {".csv": "csv", ".json": "json", ".trace": "trace", ".html": "html", ".htm": "html"}
_COLLECTORS = {"hardware": lissom.HardwareCounters, "system": lissom.SystemCounters}


def profile_model(
    location: options.Model,
    form: Annotated[
        str | None,
        Option("--format", metavar="|".join(_FORMATS), help="Default: by FILE's suffix, or table."),
    ] = None,
    output: Annotated[
        Path | None, Option("--output", "-o", metavar="FILE", help="Default: standard output.")
    ] = None,
    in_order: Annotated[
        bool, Option("--in-order", help="A table of each place that calls a kernel, as they run.")
    ] = False,
    counters: Annotated[
        str, Option("--counters", metavar="KIND,...", help="Also count: hardware, system or both.")
    ] = "",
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
    """Show where a model's time goes, kernel by kernel."""
    form = _chosen_format(form, output, as_json)
    kinds = list(dict.fromkeys(filter(None, map(str.strip, counters.lower().split(",")))))
    if unknown := [kind for kind in kinds if kind not in _COLLECTORS]:
        raise lissom.Error(f"--counters takes {' and '.join(_COLLECTORS)}, not {unknown[0]!r}")
    model = ModelArgument(
        location, targets, shapes, precision, constants, fuse, tuning=tuning, threads=threads
    )
    request = InputRequest.read(archive, singles, dims)
    if output:
        model.check_output(output, also_read=request.files)

    with open_place(parse_place(remote, pool, key), device) as place:
        executable = place.aim(model).runnable()
        declared = signature(executable, function)
        vm = place.profiler(executable, threads)
        inputs, _ = request.run(vm, declared, function)
        terminal.note(f"profiling (threads: {vm.threads})")
        collectors = [_COLLECTORS[kind]() for kind in kinds]
        report = vm.profile(
            nest_inputs(declared, inputs), func_name=function, collectors=collectors
        )

    if form == "table":
        text = report.table(aggregate=not in_order, sort=not in_order)
    else:
        text = getattr(report, form)()
    if output:
        write_atomically(output, memoryview(f"{text.removesuffix(chr(10))}\n".encode()))
        terminal.note(f"wrote {output}")
    else:
        terminal.print_text(text)
    if form in ("csv", "trace"):
        for note in report.notes:
            terminal.note(note)


def _chosen_format(form: str | None, output: Path | None, as_json: bool) -> str:
    if form not in (None, *_FORMATS):
        raise lissom.Error(f"--format takes {', '.join(_FORMATS)}, not {form!r}")
    if as_json and form not in (None, "json"):
        raise lissom.Error(f"--json and --format {form} contradict each other")
    by_suffix = _SUFFIXES.get(output.suffix.lower(), "table") if output else "table"
    return "json" if as_json else form or by_suffix
