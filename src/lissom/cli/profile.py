"""`lissom profile`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from lissom.cli import options, terminal
from lissom.cli.running import RunFlags, open_model
from lissom.errors import Error
from lissom.measure.leaves import nest_inputs
from lissom.profiling.collectors import HardwareCounters, SystemCounters
from lissom.runtime.paths import write_atomically

_FORMATS = ("table", "csv", "json", "trace", "html")
_SUFFIXES = {".csv": "csv", ".json": "json", ".trace": "trace", ".html": "html", ".htm": "html"}
_COLLECTORS = {"hardware": HardwareCounters, "system": SystemCounters}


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
    *,
    flags: RunFlags,
    as_json: options.Json = False,
) -> None:
    """Show where a model's time goes, kernel by kernel."""
    form = _chosen_format(form, output, as_json)
    kinds = list(dict.fromkeys(filter(None, map(str.strip, counters.lower().split(",")))))
    if unknown := [kind for kind in kinds if kind not in _COLLECTORS]:
        raise Error(f"--counters takes {' and '.join(_COLLECTORS)}, not {unknown[0]!r}")
    model = flags.model(location, fuse=fuse)
    request = flags.inputs()
    if output:
        model.check_output(output, also_read=request.files)

    with open_model(model, flags) as opened:
        vm = opened.load_profiler()
        arrays, _ = request.run(vm, opened.signature, flags.function)
        terminal.note(f"profiling (threads: {vm.threads})")
        inputs = nest_inputs(opened.signature, arrays)
        collectors = [_COLLECTORS[kind]() for kind in kinds]
        report = vm.profile(inputs, func_name=flags.function, collectors=collectors)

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
        raise Error(f"--format takes {', '.join(_FORMATS)}, not {form!r}")
    if as_json and form not in (None, "json"):
        raise Error(f"--json and --format {form} contradict each other")
    by_suffix = _SUFFIXES.get(output.suffix.lower(), "table") if output else "table"
    return "json" if as_json else form or by_suffix
