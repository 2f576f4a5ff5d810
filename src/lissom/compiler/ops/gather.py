"""Operators whose indices are data. A negative index counts from the end."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from lissom.compiler.graph.op import Access, TensorOp
from lissom.compiler.graph.types import Array, TensorType, concrete
from lissom.compiler.loop.scalar import I64, Check, Scalar, cast, index_value, where
from lissom.compiler.loop.stage import Element, Operand, StageBuilder
from lissom.compiler.sym import Dim, Shape
from lissom.errors import ExecutionError

OUT_OF_RANGE = "index {0} is out of range for an axis of size {1}"


@dataclass(frozen=True)
class _Indexing(TensorOp):
    access = Access.GATHER

    def may_fail(self, *inputs: TensorType) -> bool:
        return True

    def _expect_indices(self, indices: TensorType) -> None:
        self.expect(indices.dtype.kind == "i", f"indices must be signed integers, not {indices}")


def checked_indices(indices: Array, size: int) -> Array:
    outside = indices[(indices < -size) | (indices >= size)]
    if outside.size:
        raise ExecutionError(OUT_OF_RANGE.format(outside.flat[0], size))
    return indices


def _at(x: Array, *leading: Any) -> Array:
    """Indexes `x`, and gives an array even where NumPy would give a scalar."""
    result: Array = x[(*leading, ...)]
    return result


def checked_index(index: Scalar, size: Dim) -> Check:
    """`index`, checked to be in range, with a negative one counted from the end."""
    given, limit = cast(index, I64), index_value(size)
    inside = (-limit <= given) & (given < limit)
    position = where(given < 0, given + limit, given)
    return Check(I64, inside, position, OUT_OF_RANGE, (given, limit))


def _look_up(
    kernel: StageBuilder, index: Scalar, size: Dim, body: Callable[[Dim], Scalar]
) -> Scalar:
    return kernel.lookup(checked_index(index, size), size, body)


@dataclass(frozen=True)
class Gather(_Indexing):
    """NumPy's `take`."""

    axis: int

    def infer(self, x: TensorType, indices: TensorType) -> TensorType:
        self._expect_indices(indices)
        self.expect(0 <= self.axis < x.rank, f"{x} has no axis {self.axis}")
        return x.with_shape((*x.shape[: self.axis], *indices.shape, *x.shape[self.axis + 1 :]))

    def evaluate(self, x: Array, indices: Array) -> Array:
        return _at(x, *[slice(None)] * self.axis, checked_indices(indices, x.shape[self.axis]))

    def define(self, kernel: StageBuilder, x: Operand, indices: Operand) -> Element:
        start, end = self.axis, self.axis + len(indices.shape)
        return lambda index: _look_up(
            kernel,
            indices[index[start:end]],
            x.shape[self.axis],
            lambda at: x[(*index[:start], at, *index[end:])],
        )


@dataclass(frozen=True)
class GatherElements(_Indexing):
    """NumPy's `take_along_axis`. Along other axes the indices are no longer than the input."""

    axis: int

    def infer(self, x: TensorType, indices: TensorType) -> TensorType:
        self._expect_indices(indices)
        self.expect(0 <= self.axis < x.rank == indices.rank, f"{indices} cannot index {x}")
        return x.with_shape(indices.shape)

    def evaluate(self, x: Array, indices: Array) -> Array:
        grid: list[Array] = list(np.indices(indices.shape, sparse=True))
        grid[self.axis] = checked_indices(indices, x.shape[self.axis])
        return x[tuple(grid)]

    def define(self, kernel: StageBuilder, x: Operand, indices: Operand) -> Element:
        return lambda index: _look_up(
            kernel,
            indices[index],
            x.shape[self.axis],
            lambda at: x[(*index[: self.axis], at, *index[self.axis + 1 :])],
        )


@dataclass(frozen=True)
class GatherND(_Indexing):
    """The last axis of the indices holds coordinates in the axes after `batch` shared ones."""

    batch: int = 0

    def infer(self, x: TensorType, indices: TensorType) -> TensorType:
        self._expect_indices(indices)
        self.expect(
            0 <= self.batch < indices.rank
            and indices.shape[: self.batch] == x.shape[: self.batch]
            and indices.shape[-1] in range(1, x.rank - self.batch + 1),
            f"{indices} cannot index {x} after {self.batch} batch axes",
        )
        [depth] = concrete(indices.shape[-1:])
        return x.with_shape((*indices.shape[:-1], *x.shape[self.batch + depth :]))

    def evaluate(self, x: Array, indices: Array) -> Array:
        shared = np.indices(indices.shape[:-1], sparse=True)[: self.batch]
        coordinates = [
            checked_indices(indices[..., axis], x.shape[self.batch + axis])
            for axis in range(indices.shape[-1])
        ]
        return _at(x, *shared, *coordinates)

    def define(self, kernel: StageBuilder, x: Operand, indices: Operand) -> Element:
        outer = len(indices.shape) - 1

        def element(index: Shape, found: Shape = ()) -> Scalar:
            if len(found) == indices.shape[-1]:
                return x[(*index[: self.batch], *found, *index[outer:])]
            return _look_up(
                kernel,
                indices[(*index[:outer], len(found))],
                x.shape[self.batch + len(found)],
                lambda at: element(index, (*found, at)),
            )

        return element
