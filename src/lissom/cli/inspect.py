"""`lissom inspect`."""

from typing import Annotated

from typer import Option

from lissom.cli import options, terminal
from lissom.cli.arrays import describe, dtype_text
from lissom.cli.model import ModelArgument
from lissom.errors import Error
from lissom.runtime.executable import Executable
from lissom.runtime.program import Parameter
from lissom.runtime.signature import Signature, data_declarations, signature


def inspect_model(
    location: options.Model,
    bytecode: Annotated[bool, Option("--bytecode", help="Show the bytecode.")] = False,
    stage: Annotated[
        str | None, Option("--ir", metavar="STAGE", help="Show the IR at a stage of compilation.")
    ] = None,
    kernel: Annotated[
        str | None, Option("--asm", metavar="KERNEL", help="Show a kernel's assembly.")
    ] = None,
    function: Annotated[
        str | None,
        Option("--function", metavar="NAME", help="Show only this function's inputs and outputs."),
    ] = None,
    constants: options.Constants = None,
    *,
    compiling: options.CompileFlags,
    as_json: options.Json = False,
) -> None:
    """Show a model's target, inputs, outputs and statistics, or its code."""
    if sum([bytecode, stage is not None, kernel is not None, as_json]) > 1:
        raise Error("choose one of --bytecode, --ir, --asm and --json")
    if function is not None and (bytecode or stage is not None or kernel is not None):
        raise Error("--function does not go with --bytecode, --ir or --asm")
    model = ModelArgument(location, compiling, constants)
    if stage is not None:
        terminal.print_text(model.ir(stage))
    elif kernel is not None:
        terminal.print_text(model.assembly(kernel))
    elif bytecode:
        terminal.print_text(model.executable().bytecode)
    elif as_json:
        _print_json(model.executable(), function)
    else:
        _print_summary(model.executable(), function)


def _print_summary(executable: Executable, function: str | None) -> None:
    signatures = {
        name: signature(executable, name)
        for name in ([function] if function else executable.globals)
    }
    terminal.print_text("\n".join([executable.stats, *data_declarations(executable)]) + "\n")
    for name, declared in signatures.items():
        if len(executable.globals) > 1 or data_declarations(executable):
            terminal.print_text(f"\nfunction {name}")
        rows = [
            [role, param.name, *_type_cells(declared, param)]
            for role, params in (("input", declared.params), ("output", declared.results))
            for param in params
        ]
        terminal.print_table(["", "name", "type", "shape"], rows, text_columns=4)


def _type_cells(declared: Signature, param: Parameter) -> list[str]:
    if param.layout is not None:
        return [declared.type_text(param.layout)]
    return [dtype_text(param), terminal.format_shape(param.shape)]


def _print_json(executable: Executable, function: str | None) -> None:
    declared = signature(executable, function or "main")

    def entry(param: Parameter) -> dict[str, object]:
        if param.layout is not None:
            return {"name": param.name, "type": declared.type_text(param.layout)}
        return describe(param.name, param)

    terminal.print_json(
        {
            "target": executable.target,
            "targets": executable.targets,
            "inputs": [entry(param) for param in declared.params],
            "outputs": [entry(result) for result in declared.results],
            "functions": executable.globals,
            "kernels": executable.primitive_ops,
        }
    )
