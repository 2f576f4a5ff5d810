"""A program as the compiler hands it to the assembler. See docs/internals/bytecode.md."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from enum import IntEnum
from typing import Any, TypeAlias

import numpy as np

from lissom.runtime.device import HOST


@dataclass(frozen=True, slots=True)
class Reg:
    """A register that holds an object: storage, a tensor, a closure or a record."""

    index: int


@dataclass(frozen=True, slots=True)
class IntReg:
    """A register that holds an unboxed 64-bit integer."""

    index: int


@dataclass(frozen=True, slots=True)
class Const:
    """The tensor `Program.constants[index]`."""

    index: int


@dataclass(frozen=True, slots=True)
class Label:
    """A jump target: the instruction `BytecodeFunction.code[index]`."""

    index: int


Operand: TypeAlias = (
    "Reg | IntReg | Const | Label | int | str | np.dtype[Any] | tuple[Operand, ...]"
)


@dataclass(frozen=True, slots=True)
class Instruction:
    opcode: str
    operands: tuple[Operand, ...]


@dataclass(frozen=True, slots=True)
class TensorLayout:
    """A dimension is a fixed size, a name, or None for any size.

    Inputs that share a name must agree on its size; in a result, a name only describes.
    """

    dtype: np.dtype[Any]
    shape: tuple[int | str | None, ...]


@dataclass(frozen=True, slots=True)
class StringLayout:
    """A `str`. In the VM, a vector of uint8 that holds its UTF-8."""


@dataclass(frozen=True, slots=True)
class TupleLayout:
    """A record with tag 0, whose `items` index `Program.layouts`. The empty tuple is None."""

    items: tuple[int, ...]


@dataclass(frozen=True, slots=True)
class Variant:
    """A record with this tag. Each field has a name and an index into `Program.layouts`."""

    tag: int
    name: str
    fields: tuple[tuple[str, int], ...]


@dataclass(frozen=True, slots=True)
class DataLayout:
    """One of several variants, which may lead back to this layout.

    With `is_list` they are Cons(head, tail), Nil() or both, the tail is a list too, and Python
    sees a list. A variant named Nothing that has no fields also takes None.
    """

    variants: tuple[Variant, ...]
    is_list: bool = False


@dataclass(frozen=True, slots=True)
class UnionLayout:
    """A record around one value, or an empty one for None. Python sees only that value.

    Each member is a tag and at most one index into `Program.layouts`. Tensors differ in rank.
    """

    members: tuple[tuple[int, tuple[int, ...]], ...]


Layout: TypeAlias = TensorLayout | StringLayout | TupleLayout | DataLayout | UnionLayout
"""How a value crosses the boundary of a public function."""


class LayoutKind(IntEnum):
    """The kinds of layout, as files number them."""

    TENSOR = 0
    STRING = 1
    TUPLE = 2
    DATA = 3
    LIST = 4
    UNION = 5


_FLOAT32 = np.dtype(np.float32)


@dataclass(frozen=True, slots=True)
class Parameter:
    """What a function takes or gives: `Program.layouts[layout]`, or without one, a tensor."""

    name: str
    dtype: np.dtype[Any] = _FLOAT32
    shape: tuple[int | str | None, ...] = ()
    layout: int | None = None


@dataclass(frozen=True, slots=True)
class BytecodeFunction:
    """Bytecode whose `params` arrive in `Reg(0)`.. and whose `int_params` in `IntReg(0)`..

    Only a public function can be invoked from outside, and only there are `params` checked.
    """

    name: str
    params: tuple[Parameter, ...]
    results: tuple[Parameter, ...]
    code: tuple[Instruction, ...]
    int_params: int = 0
    int_results: int = 0
    public: bool = True


@dataclass(frozen=True, slots=True)
class Constant:
    """A tensor stored in the executable.

    The assembler calls `produce` once and drops its result before the next, so packed weights never
    all exist beside the image.
    """

    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    produce: Callable[[], np.ndarray[Any, Any]]
    name: str = ""
    is_table: bool = False
    """Whether a run usually reads little of it, as with an embedding table."""
    produce_rows: Callable[[int, int], np.ndarray[Any, Any]] | None = None
    """Gives the elements from a start to a stop along the first axis, without the rest."""

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize


@dataclass(frozen=True, slots=True)
class Step:
    """One launch on an accelerator: a function of its code, and what a work-group needs."""

    entry: str
    items: int
    local_bytes: int


@dataclass(frozen=True, slots=True)
class Kernel:
    """A native function, with its count of each kind of argument.

    Status `n > 0` is reported as `failures[n - 1]`, in which `{0}` and `{1}` stand for the details
    that the kernel left, and `{node:K}` for the call site's K-th node.
    """

    name: str
    inputs: int
    outputs: int
    sizes: int
    failures: tuple[str, ...]
    device: int = HOST
    steps: tuple[Step, ...] = ()
    """An accelerator kernel's launches. The last size arguments give their work-group counts."""


@dataclass(frozen=True, slots=True)
class Build:
    """One device's kernels for one target. A CPU's `features` go by LLVM's names."""

    target: str
    architecture: str
    features: tuple[str, ...]
    code: bytes
    offsets: tuple[int, ...]
    """Where each of those kernels starts in `code`."""


@dataclass(frozen=True, slots=True)
class CallSite:
    """One use of a kernel: the model's nodes that it computes, and JSON data for inspection."""

    kernel: int
    nodes: tuple[str, ...]
    details: Mapping[str, object]


@dataclass(frozen=True, slots=True)
class Program:
    """Everything in an executable. The loader takes the first of the `builds` that the CPU runs.

    `classes` are the user's own data classes, of which results are built. They are not saved.
    """

    functions: tuple[BytecodeFunction, ...]
    constants: tuple[Constant, ...]
    kernels: tuple[Kernel, ...]
    sites: tuple[CallSite, ...]
    builds: tuple[Build, ...]
    layouts: tuple[Layout, ...] = ()
    classes: tuple[type, ...] = ()
    device_build: Build | None = None
    """The accelerator's build, if there is one."""
    fixed_names: tuple[str, ...] = ()
    """The names of weights and of inputs that were compiled in. A call may not give them values."""
    glue: str = ""
    """JSON that tells Python how to handle strings and maps. See `lissom.runtime.text`."""
