"""The entry point: gathers the subcommands, and turns failures into one message."""

import io
import sys
import warnings
from collections.abc import Sequence
from typing import Annotated, NoReturn

import typer

import lissom
from lissom.cli import suite, terminal
from lissom.cli.bench import bench_model
from lissom.cli.compile import compile_model
from lissom.cli.devices import list_devices
from lissom.cli.inspect import inspect_model
from lissom.cli.profile import profile_model
from lissom.cli.run import run_model
from lissom.cli.serve import serve
from lissom.cli.tune import tune_model
from lissom.cli.verify import verify_model

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command("compile")(compile_model)
app.command("run")(run_model)
app.command("inspect")(inspect_model)
app.command("bench")(bench_model)
app.command("profile")(profile_model)
app.command("verify")(verify_model)
app.command("tune")(tune_model)
app.command("devices")(list_devices)
app.command("serve")(serve)
app.add_typer(suite.app, name="suite")


@app.callback(invoke_without_command=True)
def _top_level(
    version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False,
) -> None:
    """Compile a deep-learning model once, and run it fast at any input size."""
    if version:
        terminal.print_text(f"lissom {lissom.__version__}")
        raise typer.Exit


def main(arguments: Sequence[str] | None = None) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):  # names may hold what the locale cannot
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: terminal.note(f"note: {message}")
            app(arguments, prog_name="lissom")
    except lissom.Error as error:
        _fail(str(error))
    except OSError as error:
        _fail(f"{error.strerror}: '{error.filename}'" if error.filename else str(error))


def _fail(message: str) -> NoReturn:
    terminal.note(f"error: {message}")
    sys.exit(1)
