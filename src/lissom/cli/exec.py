"""`lissom exec`."""

import tempfile
from pathlib import Path
from typing import Annotated

import typer

from lissom.cli import options, terminal
from lissom.errors import Error
from lissom.substitution import launch, original, records
from lissom.substitution.environment import Settings

_Command = Annotated[
    list[str], typer.Argument(metavar="-- COMMAND...", help="A program and its arguments.")
]
_Compare = Annotated[
    bool,
    typer.Option(
        "--compare", help="Run both engines, and report each model's difference and speed."
    ),
]


def exec_program(
    command: _Command, compare: _Compare = False, precision: options.Precision = None
) -> None:
    """Run a program, with Lissom in the place of ONNX Runtime."""
    if precision is not None:
        from lissom.compiler.options import CompileOptions

        precision = CompileOptions(precision=precision).precision
    if not compare:
        launch.become(command, Settings(precision))
    if not original.is_installed():
        raise Error("--compare needs ONNX Runtime: run 'pip install onnxruntime'")
    with tempfile.TemporaryDirectory(prefix="lissom-", ignore_cleanup_errors=True) as folder:
        here, status = str(Path.cwd()), launch.run(command, Settings(precision, folder))
        terminal.note(f"\n{records.report(records.read_records(folder), here)}")
    raise typer.Exit(status)
