"""The operators for control flow, records and closures."""

from __future__ import annotations

from dataclasses import dataclass

from lissom.compiler.graph.buffers import Strided
from lissom.compiler.graph.op import BindingOp, Op
from lissom.compiler.graph.types import OBJECT, IntType, TensorType, Type
from lissom.compiler.sym import Dim, Symbol


@dataclass(frozen=True)
class Opaque(Op):
    """An operator that declares its result types. It binds `fresh`, which are their dimensions."""

    results: tuple[Type, ...]
    fresh: tuple[Symbol, ...] = ()

    @property
    def binds(self) -> tuple[Symbol, ...]:
        return self.fresh

    def result_types(self, *inputs: Type) -> tuple[Type, ...]:
        return self.results


@dataclass(frozen=True, kw_only=True)
class If(Opaque):
    """The results of the first block if `condition` is not 0, else those of the second."""

    condition: Dim


@dataclass(frozen=True)
class Invocation(Opaque):
    """Runs a function. In tail position it takes no stack, so loops can be tail calls."""

    has_effect = True


@dataclass(frozen=True, kw_only=True)
class Call(Invocation):
    """Calls the module's function of that name."""

    function: str


@dataclass(frozen=True)
class CallClosure(Invocation):
    """Calls its first input with the others."""

    def result_types(self, *inputs: Type) -> tuple[Type, ...]:
        self.expect(inputs[:1] == (OBJECT,), "the first input must be a closure")
        return self.results


@dataclass(frozen=True, kw_only=True)
class CallExtern(Opaque):
    """Has Python run the function of that number in the module's glue, from tensors to tensors."""

    function: int

    def result_types(self, *inputs: Type) -> tuple[Type, ...]:
        types = (*inputs, *self.results)
        self.expect(all(isinstance(x, TensorType) for x in types), "takes and gives only tensors")
        self.expect(0 <= self.function < 2**31, "the function's number is out of range")
        return self.results


@dataclass(frozen=True)
class Unreachable(Opaque):
    """Stands for the results of code that has failed, or never ends."""


@dataclass(frozen=True)
class Closure(Op):
    """The module's function of that name, with the inputs as its leading arguments."""

    function: str

    def result_types(self, *inputs: Type) -> tuple[Type, ...]:
        return (OBJECT,)


@dataclass(frozen=True)
class Construct(Op):
    """A record of the inputs: a tuple, whose tag is 0, or a value of a data type."""

    tag: int

    def result_types(self, *inputs: Type) -> tuple[Type, ...]:
        self.expect(not any(isinstance(x, IntType) for x in inputs), "holds no unboxed integers")
        return (OBJECT,)


@dataclass(frozen=True)
class ReadTag(BindingOp):
    """Binds `symbol` to a record's tag."""

    def result_types(self, *inputs: Type) -> tuple[Type, ...]:
        self.expect(inputs == (OBJECT,), "takes one record")
        return ()


@dataclass(frozen=True)
class Unpack(Opaque):
    """A record's fields."""

    def result_types(self, *inputs: Type) -> tuple[Type, ...]:
        self.expect(inputs == (OBJECT,), "takes one record")
        return self.results


@dataclass(frozen=True)
class Fused(Opaque):
    """One kernel on `device`, which computes a block of `TensorOp`s that captures no values.

    Only the last pass gives one several results. The first is that of the block's last node.
    """

    device: int = 0
    cold: bool = False
    """Whether its weights are evicted from the cache between one call and the next."""
    backward: Dim = 0
    """A condition under which it should read its weights in reverse, the last ones being cached."""
    into: Strided | None = None
    """If set, an extra last input is a buffer. The block's first result is written to this
    part of it, and the node's is the buffer.
    """
    alias: int | None = None
    """The position of the input whose memory is updated in place, and so becomes the result."""


@dataclass(frozen=True)
class Scan(Op):
    """Runs its block for each `step` in `range(count)`, or in reverse.

    The inputs are the first states. The block takes the states, and gives the next ones followed
    by one value for each of `rows`. The results are the last states, then each of those values
    stacked along a new first axis, at position `step`.
    """

    step: Symbol
    count: Dim
    rows: tuple[TensorType, ...]
    reverse: bool = False

    def result_types(self, *inputs: Type) -> tuple[Type, ...]:
        return (*inputs, *(row.with_shape((self.count, *row.shape)) for row in self.rows))
