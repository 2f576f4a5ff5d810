"""The types of graph values."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import numpy.typing as npt

from lissom.compiler import sym
from lissom.compiler.loop.narrow import NARROW
from lissom.compiler.loop.scalar import STRING, DType, dtype_name
from lissom.compiler.sym import Dim, Shape
from lissom.errors import CompileError, UnsupportedError
from lissom.forks import cached_property

Array: TypeAlias = npt.NDArray[Any]

DTYPES = frozenset(map(np.dtype, ("?", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f4", "f8")))
"""The element types that kernels compute with."""


def stored_dtypes() -> frozenset[DType]:
    """The element types that a tensor can have."""
    return DTYPES.union(NARROW)


@dataclass(frozen=True)
class TensorType:
    dtype: DType
    shape: Shape

    def __post_init__(self) -> None:
        if self.dtype not in DTYPES and self.dtype not in NARROW and self.dtype != STRING:
            raise UnsupportedError(f"tensors of {self.dtype} are not supported")
        for dim in self.shape:
            if isinstance(dim, int) and dim < 0:
                raise CompileError(f"{self} has a negative size")

    def __hash__(self) -> int:
        return self._hash

    @cached_property
    def _hash(self) -> int:
        return hash((self.dtype, self.shape))

    def __reduce__(self) -> tuple[object, ...]:
        """Leaves out what is cached, because a hash differs between processes."""
        return TensorType, (self.dtype, self.shape)

    def __str__(self) -> str:
        return f"{dtype_name(self.dtype)}[{', '.join(map(str, self.shape)) or '()'}]"

    @property
    def dims(self) -> Shape:
        return self.shape

    @property
    def rank(self) -> int:
        return len(self.shape)

    @cached_property
    def size(self) -> Dim:
        return sym.product(self.shape)

    @property
    def nbytes(self) -> Dim:
        return self.size * self.dtype.itemsize

    def with_shape(self, shape: Shape) -> TensorType:
        return TensorType(self.dtype, shape)


@dataclass(frozen=True)
class IntType:
    """An unboxed integer that equals `value`. It carries a size into or out of a block."""

    value: Dim

    def __str__(self) -> str:
        return f"int[{self.value}]"

    @property
    def dims(self) -> Shape:
        return (self.value,)


@dataclass(frozen=True)
class ObjectType:
    """A record or a closure. The operators that unpack one declare the types inside it."""

    def __str__(self) -> str:
        return "object"

    @property
    def dims(self) -> Shape:
        return ()


OBJECT = ObjectType()
Type: TypeAlias = TensorType | IntType | ObjectType


def concrete(shape: Shape) -> tuple[int, ...]:
    """A shape that is known to hold no symbols."""
    numbers = tuple(dim for dim in shape if isinstance(dim, int))
    assert len(numbers) == len(shape), shape
    return numbers


def is_concrete(shape: Shape) -> bool:
    return all(isinstance(dim, int) for dim in shape)
