"""The entry point: gathers the subcommands, and turns failures into one message."""

import io
import sys
import warnings
from collections.abc import Callable, Sequence
from typing import Annotated, NoReturn

import typer

from lissom._version import __version__
from lissom.cli import suite, terminal
from lissom.cli.bench import bench_model
from lissom.cli.cache import show_cache
from lissom.cli.compile import compile_model
from lissom.cli.devices import list_devices
from lissom.cli.groups import with_option_groups
from lissom.cli.inspect import inspect_model
from lissom.cli.profile import profile_model
from lissom.cli.run import run_model
from lissom.cli.serve import serve
from lissom.cli.tune import tune_model
from lissom.cli.verify import verify_model
from lissom.errors import Error

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
_COMMANDS: dict[str, Callable[..., None]] = {
    "compile": compile_model,
    "run": run_model,
    "inspect": inspect_model,
    "bench": bench_model,
    "profile": profile_model,
    "verify": verify_model,
    "tune": tune_model,
    "devices": list_devices,
    "cache": show_cache,
    "serve": serve,
}
for _name, _command in _COMMANDS.items():
    app.command(_name)(with_option_groups(_command))
app.add_typer(suite.app, name="suite")


@app.callback(invoke_without_command=True)
def _top_level(
    version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False,
) -> None:
    """Compile a deep-learning model once, and run it fast at any input size."""
    if version:
        terminal.print_text(f"lissom {__version__}")
        raise typer.Exit


def main(arguments: Sequence[str] | None = None) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):  # names may hold what the locale cannot
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: terminal.note(f"note: {message}")
            app(arguments, prog_name="lissom")
    except Error as error:
        _fail(str(error))
    except OSError as error:
        _fail(f"{error.strerror}: '{error.filename}'" if error.filename else str(error))


def _fail(message: str) -> NoReturn:
    terminal.note(f"error: {message}")
    sys.exit(1)
