"""The operators that give a program its structure: constants, sizes, checks and control flow."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from lissom.compiler import sym
from lissom.compiler.graph.op import Op
from lissom.compiler.graph.types import Array, TensorType, concrete
from lissom.compiler.loop.scalar import BOOL
from lissom.compiler.sym import Dim, Symbol

SMALL_BYTES = 1 << 16
"""Constants up to this size are held as arrays and compared by value."""


class Data:
    """A constant's elements.

    What folding derives from a large constant is only computed on demand, so that the compiler
    holds the model's weights, and one transformed weight at a time.
    """

    __slots__ = ("_key", "depth", "read", "type")

    def __init__(self, type_: TensorType, read: Callable[[], Array], depth: int = 0) -> None:
        self.type, self.read, self.depth = type_, read, depth
        self._key: object = id(self)

    @classmethod
    def of(cls, array: Array) -> Data:
        data = cls(TensorType(array.dtype, array.shape), lambda: array)
        if array.nbytes <= SMALL_BYTES:
            data._key = (data.type, array.tobytes())
        return data

    @property
    def nbytes(self) -> int:
        return concrete((self.type.nbytes,))[0]

    def __hash__(self) -> int:
        return hash(self._key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Data) and self._key == other._key

    def __repr__(self) -> str:
        return "..." if self.nbytes > 64 else str(np.ravel(self.read()).tolist())


@dataclass(frozen=True)
class Constant(Op):
    data: Data

    def result_types(self, *inputs: TensorType) -> tuple[TensorType, ...]:
        return (self.data.type,)


@dataclass(frozen=True)
class ReadSize(Op):
    """Binds `symbol` to an element, by flat `position`, of an integer or bool tensor."""

    symbol: Symbol
    position: int = 0

    @property
    def binds(self) -> tuple[Symbol, ...]:
        return (self.symbol,)

    def result_types(self, *inputs: TensorType) -> tuple[TensorType, ...]:
        [source] = inputs
        self.expect(source.dtype.kind in "biu", f"a size cannot come from {source}")
        self.expect(sym.at_least(self.position, source.size) != 1, f"{source} is too short")
        return ()


@dataclass(frozen=True)
class Require(Op):
    """Ends the run with `message` unless `condition` holds. `{0}`, `{1}`... are the `values`."""

    condition: Dim
    message: str
    values: tuple[Dim, ...] = ()

    def result_types(self, *inputs: TensorType) -> tuple[TensorType, ...]:
        return ()


@dataclass(frozen=True)
class Opaque(Op):
    """An operator whose results come from code. Each `fresh` symbol is one of their dimensions."""

    results: tuple[TensorType, ...]
    fresh: tuple[Symbol, ...] = ()

    @property
    def binds(self) -> tuple[Symbol, ...]:
        return self.fresh

    def result_types(self, *inputs: TensorType) -> tuple[TensorType, ...]:
        return self.results


@dataclass(frozen=True)
class If(Opaque):
    """The results of the first block if its input, one bool, is true, else of the second."""

    def result_types(self, *inputs: TensorType) -> tuple[TensorType, ...]:
        [condition] = inputs
        self.expect(
            condition.dtype == BOOL and condition.size == 1,
            f"the condition must be one bool, not {condition}",
        )
        return self.results


@dataclass(frozen=True, kw_only=True)
class Call(Opaque):
    """The results of the module's function of that name. In tail position it takes no stack."""

    function: str


@dataclass(frozen=True)
class Fused(Opaque):
    """Its block of `TensorOp`s, which captures no values, as one kernel."""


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

    def result_types(self, *inputs: TensorType) -> tuple[TensorType, ...]:
        return (*inputs, *(row.with_shape((self.count, *row.shape)) for row in self.rows))
