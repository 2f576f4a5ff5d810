"""Operators that only change where elements are."""

from __future__ import annotations

from abc import abstractmethod
from dataclasses import dataclass

import numpy as np

from lissom.compiler import sym
from lissom.compiler.graph.op import Access, Op, TensorOp
from lissom.compiler.graph.types import Array, TensorType, Type, concrete
from lissom.compiler.loop.stage import Element, Operand, StageBuilder
from lissom.compiler.sym import Shape


@dataclass(frozen=True)
class Rearrangement(TensorOp):
    """A view that holds each element of its input exactly once."""

    access = Access.VIEW

    @abstractmethod
    def destination(self, index: Shape, source_shape: Shape) -> Shape:
        """Where the input's element at `index` goes."""


@dataclass(frozen=True)
class Reshape(Rearrangement):
    """The same elements in row-major order. Unless the counts provably agree, require it first."""

    shape: Shape

    def infer(self, x: TensorType) -> TensorType:
        result = x.with_shape(self.shape)
        if isinstance(x.size, int) and isinstance(result.size, int):
            self.expect(x.size == result.size, f"{x} cannot become {result}")
        return result

    def evaluate(self, x: Array) -> Array:
        return x.reshape(concrete(self.shape))

    def define(self, kernel: StageBuilder, x: Operand) -> Element:
        return lambda index: x[sym.reshape_index(index, self.shape, x.shape)]

    def destination(self, index: Shape, source_shape: Shape) -> Shape:
        return sym.reshape_index(index, source_shape, self.shape)

    def undo(self, *inputs: Type) -> Op:
        return Reshape(inputs[0].dims)


@dataclass(frozen=True)
class Transpose(Rearrangement):
    """Axis `i` of the result is axis `axes[i]` of the input."""

    axes: tuple[int, ...]

    @classmethod
    def swapping_last(cls, rank: int) -> Transpose:
        """Transposes each matrix of a batch."""
        return cls((*range(rank - 2), rank - 1, rank - 2))

    @property
    def inverse(self) -> Transpose:
        return Transpose(tuple(self.axes.index(axis) for axis in range(len(self.axes))))

    def permute(self, items: Shape) -> Shape:
        return tuple(items[axis] for axis in self.axes)

    def keeps_order(self, shape: Shape) -> bool:
        """Whether it only moves axes of size 1, which leaves the elements in their order."""
        moved = [axis for axis in self.axes if shape[axis] != 1]
        return moved == sorted(moved)

    def infer(self, x: TensorType) -> TensorType:
        self.expect(
            sorted(self.axes) == list(range(x.rank)),
            f"{list(self.axes)} is not a permutation of the axes of {x}",
        )
        return x.with_shape(self.permute(x.shape))

    def evaluate(self, x: Array) -> Array:
        return x.transpose(self.axes)

    def define(self, kernel: StageBuilder, x: Operand) -> Element:
        return lambda index: x[self.inverse.permute(index)]

    def destination(self, index: Shape, source_shape: Shape) -> Shape:
        return self.permute(index)

    def undo(self, *inputs: Type) -> Op:
        return self.inverse


@dataclass(frozen=True)
class Slice(TensorOp):
    """Along each axis, `shape` elements from `starts` by `steps`, all of which lie in the input."""

    starts: Shape
    steps: Shape
    shape: Shape
    access = Access.VIEW

    def infer(self, x: TensorType) -> TensorType:
        self.expect(
            len(self.starts) == len(self.steps) == len(self.shape) == x.rank,
            f"needs a start, a step and a size for each axis of {x}",
        )
        return x.with_shape(self.shape)

    def evaluate(self, x: Array) -> Array:
        spans = zip(concrete(self.starts), concrete(self.steps), concrete(self.shape), strict=True)
        slices = [
            slice(start, start + step * size if start + step * size >= 0 else None, step)
            if size
            else slice(0)
            for start, step, size in spans
        ]
        return x[(*slices, ...)]

    def define(self, kernel: StageBuilder, x: Operand) -> Element:
        return lambda index: x[self.source(index)]

    def source(self, index: Shape) -> Shape:
        spans = zip(self.starts, self.steps, index, strict=True)
        return tuple(start + step * position for start, step, position in spans)


@dataclass(frozen=True)
class Broadcast(TensorOp):
    """Stretches axes of size 1 to `shape`, of equal rank.

    A symbolic size that differs from the result's is, at run time, either 1 or equal to it:
    require that first.
    """

    shape: Shape
    access = Access.VIEW

    def infer(self, x: TensorType) -> TensorType:
        result = x.with_shape(self.shape)
        self.expect(
            x.rank == result.rank
            and all(
                old in (1, new) or not (isinstance(old, int) and isinstance(new, int))
                for old, new in zip(x.shape, self.shape, strict=True)
            ),
            f"{x} does not broadcast to {result}",
        )
        return result

    def evaluate(self, x: Array) -> Array:
        return np.broadcast_to(x, concrete(self.shape))

    def define(self, kernel: StageBuilder, x: Operand) -> Element:
        return lambda index: x[self.source(index, x.shape)]

    def source(self, index: Shape, source_shape: Shape) -> Shape:
        axes = zip(index, source_shape, self.shape, strict=True)
        return tuple(i if old == new else i * sym.at_least(old, 2) for i, old, new in axes)
