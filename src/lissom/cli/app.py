"""Gathers the subcommands."""

from collections.abc import Callable
from typing import Annotated

import typer

from lissom._version import __version__
from lissom.cli import suite, terminal
from lissom.cli.bench import bench_model
from lissom.cli.cache import show_cache
from lissom.cli.compile import compile_model
from lissom.cli.devices import list_devices
from lissom.cli.exec import exec_program
from lissom.cli.groups import with_option_groups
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
# Options after the program's name are the program's own.
app.command("exec", context_settings={"allow_interspersed_args": False})(exec_program)
app.add_typer(suite.app, name="suite")


@app.callback(invoke_without_command=True)
def _top_level(
    version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False,
) -> None:
    """Compile a deep-learning model once, and run it fast at any input size."""
    if version:
        terminal.print_text(f"lissom {__version__}")
        raise typer.Exit
