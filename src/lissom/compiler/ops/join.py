"""Concatenation, insertion and padding."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from lissom.compiler import sym
from lissom.compiler.graph.op import Access, TensorOp
from lissom.compiler.graph.types import Array, TensorType, concrete
from lissom.compiler.loop.scalar import Scalar, guard, literal
from lissom.compiler.loop.stage import Element, Operand, StageBuilder
from lissom.compiler.sym import Dim, Shape


@dataclass(frozen=True)
class Concat(TensorOp):
    """The inputs, whose other axes agree, one after another along `axis`."""

    axis: int
    access = Access.PIECEWISE

    def infer(self, *inputs: TensorType) -> TensorType:
        self.expect(bool(inputs), "needs an input")
        first = inputs[0]
        for x in inputs:
            self.expect(0 <= self.axis < x.rank, f"{x} has no axis {self.axis}")
            self.expect(
                x.dtype == first.dtype and self._along(x.shape, 0) == self._along(first.shape, 0),
                f"{first} and {x} cannot be joined along axis {self.axis}",
            )
        length = sym.total(x.shape[self.axis] for x in inputs)
        return first.with_shape(self._along(first.shape, length))

    def evaluate(self, *inputs: Array) -> Array:
        return np.concatenate(inputs, self.axis)

    def corners(self, shapes: Sequence[Shape]) -> list[Shape]:
        """Where in the result each input starts."""
        corners, offset = [], sym.total([])
        for shape in shapes:
            corners.append(self._along((0,) * len(shape), offset))
            offset += shape[self.axis]
        return corners

    def _along(self, items: Shape, item: Dim) -> Shape:
        return (*items[: self.axis], item, *items[self.axis + 1 :])


@dataclass(frozen=True)
class Insert(TensorOp):
    """`x` with `piece` put at `starts`. The result has that `shape`, and the piece lies within it.

    Along one axis the piece may reach beyond `x`, if it starts within `x` and spans the other axes.
    """

    starts: Shape
    shape: Shape
    access = Access.PIECEWISE

    def infer(self, x: TensorType, piece: TensorType) -> TensorType:
        self.expect(
            x.dtype == piece.dtype
            and len(self.starts) == len(self.shape) == x.rank == piece.rank
            and sum(map(operator.ne, x.shape, self.shape)) <= 1,
            f"{piece} cannot be put into {x}",
        )
        return x.with_shape(self.shape)

    def evaluate(self, x: Array, piece: Array) -> Array:
        result = np.zeros(concrete(self.shape), x.dtype)
        for corner, part in zip(self.corners(()), (x, piece), strict=True):
            spans = zip(concrete(corner), part.shape, strict=True)
            result[tuple(slice(start, start + size) for start, size in spans)] = part
        return result

    def corners(self, _shapes: Sequence[Shape]) -> list[Shape]:
        """Where in the result each input starts. The second is written over the first."""
        return [(0,) * len(self.starts), self.starts]


@dataclass(frozen=True)
class Pad(TensorOp):
    """Surrounds the input with `value`. No amount is negative."""

    before: Shape
    after: Shape
    value: float = 0
    access = Access.INDEXED

    # By `==`, 0.0 and -0.0 would be one padding, and NaN would differ from itself.
    def __eq__(self, other: object) -> bool:
        return isinstance(other, Pad) and self._identity() == other._identity()

    def __hash__(self) -> int:
        return hash(self._identity())

    def _identity(self) -> tuple[object, ...]:
        return self.before, self.after, repr(self.value)

    def infer(self, x: TensorType) -> TensorType:
        self.expect(len(self.before) == len(self.after) == x.rank, f"wrong rank for {x}")
        return x.with_shape(self.padded(x.shape))

    def evaluate(self, x: Array) -> Array:
        result = np.full(concrete(self.padded(x.shape)), self.value, x.dtype)
        spans = zip(concrete(self.before), x.shape, strict=True)
        result[tuple(slice(start, start + size) for start, size in spans)] = x
        return result

    def define(self, kernel: StageBuilder, x: Operand) -> Element:
        return self.filled_with(literal(self.value, x.dtype), x)

    def filled_with(self, fill: Scalar, x: Operand) -> Element:
        def element(index: Shape) -> Scalar:
            source = tuple(i - start for i, start in zip(index, self.before, strict=True))
            inside = self.inside(source, x.shape)
            return fill if inside == 0 else guard(inside, x[source], fill)

        return element

    @classmethod
    def at_end(cls, shape: Shape, axis: int, length: Dim) -> Pad:
        """Zeros that extend one axis of `shape` to `length`."""
        after: list[Dim] = [0] * len(shape)
        after[axis] = length - shape[axis]
        return cls((0,) * len(shape), tuple(after))

    def padded(self, shape: Shape) -> Shape:
        return tuple(map(sym.total, zip(self.before, shape, self.after, strict=True)))

    def applied_to(self, kernel: StageBuilder, x: Operand) -> Operand:
        """The padded operand, for an operator that pads one of its own inputs."""
        shape = self.padded(x.shape)
        return x if shape == x.shape else Operand(x.dtype, shape, self.define(kernel, x))

    def inside(self, source: Shape, shape: Shape) -> Dim:
        """The condition that an index relative to the input, of `shape`, is not in the padding."""
        condition: Dim = 1
        for i, size, before, after in zip(source, shape, self.before, self.after, strict=True):
            condition *= 1 if before == 0 else sym.at_least(i, 0)
            condition *= 1 if after == 0 else sym.at_least(size - 1, i)
        return condition
