"""`lissom inspect`."""

from typing import Annotated

from typer import Option

import lissom
from lissom.cli import options, terminal
from lissom.cli.arrays import describe
from lissom.cli.model import ModelArgument


def inspect_model(
    location: options.Model,
    bytecode: Annotated[bool, Option("--bytecode", help="Show the bytecode.")] = False,
    stage: Annotated[
        str | None, Option("--ir", metavar="STAGE", help="Show the IR at a stage of compilation.")
    ] = None,
    kernel: Annotated[
        str | None, Option("--asm", metavar="KERNEL", help="Show a kernel's assembly.")
    ] = None,
    target: options.Target = None,
    shapes: options.Shapes = None,
    as_json: options.Json = False,
) -> None:
    """Show a model's target, inputs, outputs and statistics, or its code."""
    if sum([bytecode, stage is not None, kernel is not None, as_json]) > 1:
        raise lissom.Error("choose one of --bytecode, --ir, --asm and --json")
    model = ModelArgument(location, target, shapes)
    if stage is not None:
        terminal.print_text(model.ir(stage))
    elif kernel is not None:
        terminal.print_text(model.assembly(kernel))
    elif bytecode:
        terminal.print_text(model.executable().bytecode)
    elif as_json:
        _print_json(model.executable())
    else:
        _print_summary(model.executable())


def _print_summary(executable: lissom.Executable) -> None:
    rows = [
        [role, param.name, str(param.dtype), terminal.format_shape(param.shape)]
        for role, params in (("input", executable._params()), ("output", executable._results()))
        for param in params
    ]
    terminal.print_text(f"{executable.stats}\n")
    terminal.print_table(["", "name", "dtype", "shape"], rows, text_columns=4)


def _print_json(executable: lissom.Executable) -> None:
    terminal.print_json(
        {
            "target": executable._target,
            "inputs": [describe(param.name, param) for param in executable._params()],
            "outputs": [describe(result.name, result) for result in executable._results()],
            "functions": executable.globals,
            "kernels": executable.primitive_ops,
        }
    )
