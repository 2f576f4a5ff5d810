"""Reads a command's inputs from NumPy files, writes its outputs, and describes both."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from numpy.typing import NDArray

from lissom.cli import terminal
from lissom.cli.options import parse_assignments, parse_sizes
from lissom.errors import ExecutionError, InputError
from lissom.measure.inputs import accepted_inputs
from lissom.measure.leaves import input_leaves, nest_inputs
from lissom.profiling.archives import read_archive, read_array
from lissom.runtime.program import Parameter
from lissom.runtime.signature import Signature

if TYPE_CHECKING:
    from lissom.cli.place import Machine

Arrays = dict[str, NDArray[Any]]


@dataclass(frozen=True)
class InputRequest:
    """What `--inputs`, `--input` and `--dim` ask for, read early so that mistakes show early."""

    given: Arrays
    sizes: dict[str, int]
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

    def run(self, vm: "Machine", signature: Signature, function: str) -> tuple[Arrays, Any]:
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
                terminal.note(f"made up {name}: {array.dtype}{terminal.format_shape(array.shape)}")
        if isinstance(outcome, ExecutionError):
            raise outcome
        return inputs, outcome


def describe(name: str, tensor: NDArray[Any] | Parameter) -> dict[str, object]:
    return {"name": name, "dtype": dtype_text(tensor), "shape": tensor.shape}


def dtype_text(tensor: NDArray[Any] | Parameter) -> str:
    return "str" if tensor.dtype.kind == "U" else str(tensor.dtype)
