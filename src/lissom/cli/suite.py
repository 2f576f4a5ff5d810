"""`lissom suite`."""

from __future__ import annotations

import contextlib
import dataclasses
import json
import signal
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from lissom import suite as suites
from lissom.cli import options, terminal
from lissom.cli.groups import with_option_groups
from lissom.errors import Error
from lissom.reporting.tables import Table
from lissom.runtime.paths import write_atomically
from lissom.suite.choices import pick, unknown

app = typer.Typer(
    no_args_is_help=True, rich_markup_mode=None, help="Track many benchmarks over time."
)

_SUFFIXES = {".md": "markdown", ".html": "html", ".htm": "html", ".json": "json"}

_Output = Annotated[
    Path | None, Option("--output", "-o", metavar="FILE", help="Default: standard output.")
]


@dataclasses.dataclass(frozen=True)
class _Selection:
    """A suite, and the options that select a part of it."""

    file: Annotated[
        Path | None,
        Argument(metavar="[SUITE]", help="A TOML file or an export. Default: the built-in suite."),
    ] = None
    presets: Annotated[
        list[str] | None, Option("--preset", metavar="NAME", help="Only the runs of these presets.")
    ] = None
    devices: Annotated[
        list[str] | None,
        Option("--device-name", metavar="NAME", help="Only the runs on these devices."),
    ] = None
    cases: Annotated[
        list[str] | None,
        Option("--case", metavar="TEXT", help="Only those with this in their names."),
    ] = None
    tools: Annotated[
        list[str] | None, Option("--tool", metavar="NAME", help="Only these tools' runs.")
    ] = None

    def load(self) -> suites.Suite:
        whole = suites.load_suite(self.file) if self.file else suites.builtin_suite()
        suite = whole.select(self.presets or None, self.devices or None)
        runs, modules = suite.run_configs, suite.compilation_configs
        if cases := self.cases:
            names = [*(x.name for x in runs), *(x.name for x in modules)]
            for text in cases:
                if not any(text.lower() in name.lower() for name in names):
                    raise unknown("case", text, names)
            kept = {name for name in names if any(text.lower() in name.lower() for text in cases)}
            runs = [x for x in runs if x.name in kept]
            modules = [x for x in modules if x.name in kept]
        if self.tools:
            wanted = {
                pick("tool", name, (x.tool for x in whole.run_configs)) for name in self.tools
            }
            runs = [x for x in runs if x.tool in wanted]
            modules = modules if "lissom" in wanted else []
        if not runs and not modules:
            raise Error("nothing in the suite matches all of these options")
        return dataclasses.replace(suite, run_configs=runs, compilation_configs=modules)


@app.command("list")
@with_option_groups
def list_suite(
    selection: _Selection, output: _Output = None, as_json: options.Json = False
) -> None:
    """Show a suite's runs, and the modules that it only compiles."""
    suite = selection.load()
    header = ["id", "device", "tool", "name"]
    entries: list[tuple[str, str, str, str, Sequence[str]]] = [
        (x.id, x.target_device_spec.name, x.tool, x.name, x.presets) for x in suite.run_configs
    ]
    entries += [(x.id, "", "compiler", x.name, x.presets) for x in suite.compilation_configs]
    if as_json:
        text = json.dumps(
            [dict(zip([*header, "presets"], x, strict=True)) for x in entries], indent=2
        )
    else:
        rows = [[*entry[:-1], ", ".join(entry[-1])] for entry in entries]
        text = Table([*header, "presets"], rows, text_columns=range(5)).text()
    _write(text, output, [selection.file])


@app.command("export")
@with_option_groups
def export_suite(
    selection: _Selection,
    output: _Output = None,
    compilation: Annotated[
        bool, Option("--compilation", help="The modules to compile, in the place of the runs.")
    ] = False,
    _as_json: Annotated[bool, Option("--json", hidden=True)] = False,
) -> None:
    """Write a suite as JSON by device name, for a CI matrix."""
    suite = selection.load()
    export = suites.export_compilation if compilation else suites.export_execution
    content = export(suite, output.parent if output else ".")
    _write(json.dumps(content, indent=2), output, [selection.file])


@app.command("run")
@with_option_groups
def run_suite(
    selection: _Selection,
    output: Annotated[
        Path, Option("--output", "-o", metavar="FILE.json", help="An unfinished one is resumed.")
    ] = Path("results.json"),
    rounds: Annotated[
        int, Option("--rounds", min=1, metavar="N", help="The fewest turns a run.")
    ] = 10,
    timeout: Annotated[
        float, Option("--timeout", metavar="SECONDS", help="For one compilation or turn.")
    ] = 600,
    remote: options.Remote = None,
    pool: options.Pool = None,
    key: Annotated[
        str | None, Option("--key", metavar="KEY", help="In the pool. Default: each device's name.")
    ] = None,
    as_json: options.Json = False,
) -> None:
    """Compile, check and time a suite. Of the built-in one, the default is `standard`."""
    from lissom.rpc import Pool
    from lissom.suite.summary import summarise

    if not (selection.file or selection.presets or selection.devices or selection.cases):
        selection = dataclasses.replace(selection, presets=["standard"])
    suite = selection.load()
    try:
        with contextlib.ExitStack() as stack:
            is_by_name = pool is not None and key is None and remote is None
            where = (
                stack.enter_context(Pool(pool))
                if is_by_name
                else options.RemoteFlags(remote, pool, key).config()
            )
            results = suites.run_suite(suite, output, remote=where, rounds=rounds, timeout=timeout)
    except KeyboardInterrupt:
        terminal.note(f"stopped: the same command goes on from what is in {output}")
        raise typer.Exit(128 + signal.SIGINT) from None
    terminal.print_text(results.json() if as_json else summarise(results))
    terminal.note(f"wrote {output}")
    raise typer.Exit(1 if results.failures else 0)


@app.command("show")
def show_results(
    file: Annotated[Path, Argument(metavar="RESULTS.json")],
    output_format: Annotated[str | None, Option("--format", metavar="table|markdown")] = None,
    output: _Output = None,
) -> None:
    """Show the tables of one run's results."""
    from lissom.suite.summary import summarise

    is_markdown = _format(output_format, output, ["table", "markdown"]) == "markdown"
    _write(summarise(suites.load_results(file), is_markdown=is_markdown), output, [file])


@app.command("compare")
def compare_results(
    base: Annotated[Path, Argument(metavar="BASE.json")],
    new: Annotated[Path, Argument(metavar="NEW.json")],
    thresholds: Annotated[
        list[str] | None,
        Option(
            "--threshold", metavar="METRIC=PERCENT", help="As in latency=10 or compile_time=100."
        ),
    ] = None,
    output_format: Annotated[
        str | None,
        Option("--format", metavar="table|markdown|html|json", help="Default: by FILE's suffix."),
    ] = None,
    output: _Output = None,
    as_json: options.Json = False,
) -> None:
    """Show what regressed and what improved. The exit status is 1 after a regression."""
    output_format = _format(
        "json" if as_json else output_format, output, ["table", "markdown", "html", "json"]
    )
    percents = {}
    for name, text in options.parse_assignments("--threshold", thresholds, "latency=10").items():
        try:
            percents[name] = float(text.removesuffix("%"))
        except ValueError:
            raise Error(f"--threshold {name}: {text!r} is not a percentage") from None
    comparison = suites.compare_results(base, new, percents)
    _write(getattr(comparison, output_format)(), output, [base, new])
    if not comparison.new.is_complete:  # otherwise a killed run would pass a CI job
        raise Error(f"the run in '{new}' is unfinished")
    raise typer.Exit(1 if comparison.has_regression else 0)


def _format(output_format: str | None, output: Path | None, choices: Sequence[str]) -> str:
    by_suffix = _SUFFIXES.get(output.suffix.lower(), "table") if output else "table"
    return pick("format", output_format or by_suffix, choices)


def _write(text: str, output: Path | None, inputs: Sequence[Path | None]) -> None:
    if output is None:
        terminal.print_text(text)
        return
    if output.exists() and any(file and output.samefile(file) for file in inputs):
        raise Error(f"refusing to overwrite '{output}', which this command reads")
    write_atomically(output, memoryview(f"{text}\n".encode()))
    terminal.note(f"wrote {output}")
