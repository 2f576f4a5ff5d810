"""The arguments and options that several commands share, and the parsing of their values."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from lissom.errors import Error

Model = Annotated[
    str,
    Argument(
        metavar="MODEL",
        help="An .onnx, .pt2 or .lir file, hf://owner/repo/model.onnx, or a .lsm file.",
    ),
]
Targets = Annotated[
    list[str] | None,
    Option("--target", metavar="TARGET", help="A CPU, or opencl (default: the device it runs on)."),
]
Shapes = Annotated[
    list[str] | None,
    Option("--shape", metavar="NAME=DIM,...", help="Fix or rename an input's dimensions."),
]
Precision = Annotated[
    str | None,
    Option("--precision", metavar="PRECISION", help="f32 (default), bf16, int8 or int4."),
]
Tuning = Annotated[
    Path | None, Option("--tuning", metavar="FILE.db", help="What `lissom tune` found.")
]
Fuse = Annotated[
    bool, Option("--fuse/--no-fuse", help="Without fusion, each node's value is in memory.")
]
InputArchive = Annotated[
    Path | None, Option("--inputs", metavar="FILE.npz", help="Inputs, by name.")
]
InputFiles = Annotated[
    list[str] | None, Option("--input", metavar="NAME=FILE.npy", help="One input.")
]
Dims = Annotated[
    list[str] | None,
    Option("--dim", metavar="NAME=SIZE", help="The size of a dimension in made-up inputs."),
]
Threads = Annotated[
    int | None, Option("--threads", min=1, metavar="N", help="Default: every available core.")
]
Device = Annotated[
    str | None,
    Option("--device", metavar="DEVICE", help="cpu, opencl or opencl:N (default: by the target)."),
]
Function = Annotated[str, Option("--function", metavar="NAME", help="The function of the model.")]
Constants = Annotated[
    Path | None, Option("--constants", metavar="FILE", help="A .lsm file's late-bound constants.")
]
Remote = Annotated[
    str | None,
    Option("--remote", metavar="HOST:PORT", help="A `lissom serve`. Its token is LISSOM_TOKEN."),
]
Pool = Annotated[
    str | None, Option("--pool", metavar="ADDRESS", help="A Dask scheduler to lease a device from.")
]
Key = Annotated[str | None, Option("--key", metavar="KEY", help="The kind of device, in the pool.")]
Json = Annotated[bool, Option("--json", help="Print JSON.")]


def parse_assignments(option: str, texts: Sequence[str] | None, example: str) -> dict[str, str]:
    """Splits each `NAME=VALUE` that was given to `option`."""
    values: dict[str, str] = {}
    for text in texts or ():
        name, equals, value = text.partition("=")
        if not (name and equals):
            raise Error(f"{option} takes a name and a value, as in {example}, not {text!r}")
        if name in values:
            raise Error(f"{option} is given twice for {name!r}")
        values[name] = value
    return values


def parse_sizes(texts: Sequence[str] | None) -> dict[str, int]:
    sizes = parse_assignments("--dim", texts, "n=8")
    for name, size in sizes.items():
        if not size.isdecimal():
            raise Error(f"--dim {name}: {size!r} is not a size")
    return {name: int(size) for name, size in sizes.items()}


def parse_shapes(texts: Sequence[str] | None) -> dict[str, tuple[int | str, ...]]:
    return {
        name: tuple(_parse_dimension(name, dim.strip()) for dim in dims.split(",")) if dims else ()
        for name, dims in parse_assignments("--shape", texts, "x=n,3,224,224").items()
    }


def _parse_dimension(input_name: str, text: str) -> int | str:
    if text.isdecimal():
        return int(text)
    if text.isidentifier():
        return text
    raise Error(f"--shape {input_name}: {text!r} is neither a size nor a name")
