"""Operators that make a tensor from sizes alone."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from lissom.compiler import sym
from lissom.compiler.graph.op import Access, TensorOp
from lissom.compiler.graph.types import Array, TensorType, concrete
from lissom.compiler.loop.scalar import I64, DType, Scalar, cast, guard, index_value
from lissom.compiler.loop.stage import Element, StageBuilder
from lissom.compiler.sym import Dim, Shape


@dataclass(frozen=True)
class Sizes(TensorOp):
    """A small integer or bool tensor whose elements, in row-major order, are symbolic."""

    values: Shape
    shape: tuple[int, ...]
    dtype: DType = I64
    access = Access.VIEW

    def infer(self) -> TensorType:
        result = TensorType(self.dtype, self.shape)
        self.expect(result.size == len(self.values) > 0, f"wrong count of values for {result}")
        return result

    def evaluate(self) -> Array:
        return np.array(concrete(self.values), I64).astype(self.dtype).reshape(self.shape)

    def define(self, kernel: StageBuilder) -> Element:
        def element(index: Shape) -> Scalar:
            flat = sym.flatten(index, self.shape)
            result = index_value(self.values[0])
            for position, value in enumerate(self.values[1:], 1):
                result = guard(sym.at_least(flat, position), index_value(value), result)
            return cast(result, self.dtype)

        return element


@dataclass(frozen=True)
class Iota(TensorOp):
    """The int64 vector `0, 1, ..., size - 1`."""

    size: Dim
    access = Access.VIEW

    def infer(self) -> TensorType:
        return TensorType(I64, (self.size,))

    def evaluate(self) -> Array:
        return np.arange(concrete((self.size,))[0], dtype=I64)

    def define(self, kernel: StageBuilder) -> Element:
        return lambda index: index_value(index[0])
