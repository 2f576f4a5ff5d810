"""Reads a command's inputs from NumPy files, writes its outputs, and describes both."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lissom.cli import terminal
from lissom.cli.options import parse_assignments, parse_sizes
from lissom.device_session import AnyVirtualMachine
from lissom.errors import ExecutionError, InputError
from lissom.measure.inputs import PartialInputs, accepted_inputs
from lissom.measure.leaves import input_leaves, nest_inputs
from lissom.profiling.archives import read_archive, read_array
from lissom.runtime.inputs import Array
from lissom.runtime.program import Parameter
from lissom.runtime.signature import Signature

Arrays = dict[str, Array]


@dataclass(frozen=True)
class InputRequest(PartialInputs):
    """What `--inputs`, `--input` and `--dim` ask for, read early so that mistakes show early."""

    files: list[Path]

    @classmethod
    def read(
        cls, archive: Path | None, singles: Sequence[str] | None, dims: Sequence[str] | None
    ) -> "InputRequest":
        paths = {
            name: Path(file).expanduser()  # a shell leaves the tilde in `--input=x=~/x.npy`
            for name, file in parse_assignments("--input", singles, "x=x.npy").items()
        }
        given = read_archive(archive) if archive else {}
        given |= {name: read_array(file) for name, file in paths.items()}
        return cls(given, parse_sizes(dims), [*paths.values(), *([archive] if archive else [])])

    def run(self, vm: AnyVirtualMachine, signature: Signature, function: str) -> tuple[Arrays, Any]:
        """The inputs, completed with made-up ones that the function accepts, and its result."""
        leaves = input_leaves(signature)
        for leaf in leaves:
            if leaf.layout is not None and leaf.name not in self.given:
                raise InputError(
                    f"input {leaf.name!r} is a string, which cannot be made up: "
                    "give it with --input, as a .npy file of one str"
                )
        inputs, outcome = accepted_inputs(
            leaves, self.given, self.sizes, lambda x: vm.invoke(function, nest_inputs(signature, x))
        )
        for name, array in inputs.items():
            if name not in self.given:
                terminal.note(
                    f"made up {name}: {dtype_text(array)}{terminal.format_shape(array.shape)}"
                )
        if isinstance(outcome, ExecutionError):
            raise outcome
        return inputs, outcome


def describe(name: str, tensor: Array | Parameter) -> dict[str, object]:
    return {"name": name, "dtype": dtype_text(tensor), "shape": tensor.shape}


def finite_json(item: Any) -> Any:
    """Spells each NaN and infinity as a string, since JSON has none."""
    if isinstance(item, dict):
        return {key: finite_json(value) for key, value in item.items()}
    if isinstance(item, list | tuple):
        return list(map(finite_json, item))
    return str(item) if isinstance(item, float) and not math.isfinite(item) else item


def dtype_text(tensor: Array | Parameter) -> str:
    return "str" if tensor.dtype.kind == "U" else str(tensor.dtype)
