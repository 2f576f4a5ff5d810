"""The operators by which the buffer pass says where tensors lie in memory.

They are functional like all others, so the interpreter can check the pass. No other pass sees them.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from lissom.compiler import sym
from lissom.compiler.graph.op import Op, PureOp
from lissom.compiler.graph.types import Array, TensorType, Type, concrete
from lissom.compiler.sym import Dim, Shape, Symbol


@dataclass(frozen=True)
class Strided(PureOp):
    """The elements of a buffer at `offset + index · strides`, with no copy.

    Only a kernel can read one that is not dense.
    """

    shape: Shape
    strides: Shape
    offset: Dim = 0

    @classmethod
    def dense(cls, shape: Shape, offset: Dim = 0) -> Strided:
        return cls(shape, tuple(sym.product(shape[n + 1 :]) for n in range(len(shape))), offset)

    @property
    def run(self) -> Dim:
        """How many elements at a time are neighbours in memory."""
        run: Dim = 1
        for extent, stride in zip(self.shape[::-1], self.strides[::-1], strict=True):
            if extent != 1 and stride != run:
                break
            run *= extent
        return run

    @property
    def is_dense(self) -> bool:
        return self.run == sym.product(self.shape)

    @property
    def span(self) -> Dim:
        """The number of elements from its first to its last, with the gaps."""
        if self.is_dense:
            return sym.product(self.shape)
        last = self.address(tuple(extent - 1 for extent in self.shape)) - self.offset
        return (last + 1) * sym.at_least(sym.product(self.shape), 1)

    def address(self, index: Shape) -> Dim:
        steps = (i * stride for i, stride in zip(index, self.strides, strict=True))
        return self.offset + sym.total(steps)

    def part(self, corner: Shape, shape: Shape) -> Strided:
        return Strided(shape, self.strides, self.address(corner))

    def reshaped(self, shape: Shape) -> Strided | None:
        """The same elements in another shape, unless one of its axes would cross a gap."""
        if shape == self.shape:
            return self
        levels: list[tuple[Dim, Dim]] = []  # extents and strides, from the innermost
        for extent, stride in zip(self.shape[::-1], self.strides[::-1], strict=True):
            if levels and stride == levels[-1][0] * levels[-1][1]:
                levels[-1] = levels[-1][0] * extent, levels[-1][1]
            elif extent != 1:
                levels.append((extent, stride))
        levels = levels or [(1, 1)]
        strides: list[Dim] = []
        covered: Dim = 1
        for extent in reversed(shape):
            if len(levels) > 1 and covered == levels[0][0]:
                levels, covered = levels[1:], 1
            strides.append(covered * levels[0][1])
            covered *= extent
        # The sizes are equal, so the outermost level needs no proof.
        return Strided(shape, tuple(strides[::-1]), self.offset) if len(levels) == 1 else None

    def infer(self, buffer: TensorType) -> TensorType:
        self.expect(len(self.strides) == len(self.shape), "needs a stride for each axis")
        return buffer.with_shape(self.shape)

    def evaluate(self, buffer: Array) -> Array:
        return np.take(buffer, self._positions())

    def filled(self, buffer: Array, elements: Array) -> Array:
        """A copy of `buffer` with these elements replaced."""
        result = buffer.copy()
        np.put(result, self._positions(), elements)
        return result

    def _positions(self) -> Array:
        grid = np.indices(concrete(self.shape))
        offset, *strides = concrete((self.offset, *self.strides))
        positions: Array = np.tensordot(np.array(strides, np.int64), grid, 1) + offset
        return positions


@dataclass(frozen=True)
class BufferOp(Op):
    """Gives a tensor into which kernels may write."""


@dataclass(frozen=True)
class Allocate(BufferOp):
    """A new tensor, whose elements are unspecified."""

    type: TensorType
    device: int = 0

    def result_types(self, *inputs: Type) -> tuple[Type, ...]:
        return (self.type,)


@dataclass(frozen=True)
class Unshare(BufferOp):
    """Its input, which the VM copies unless nothing else can see its memory."""

    device: int = 0

    def result_types(self, *inputs: Type) -> tuple[Type, ...]:
        return inputs


@dataclass(frozen=True)
class Reserve(BufferOp):
    """Its input, extended along `axis` to a `capacity` of at least `length`, which it binds.

    The steps from `start` to `length` may then be written. If there are none, nothing is copied.
    """

    axis: int
    start: Dim
    length: Dim
    capacity: Symbol

    @property
    def binds(self) -> tuple[Symbol, ...]:
        return (self.capacity,)

    def result_types(self, *inputs: Type) -> tuple[Type, ...]:
        [x] = inputs
        assert isinstance(x, TensorType)
        return (_resized(x, self.axis, self.capacity),)


@dataclass(frozen=True)
class Trim(PureOp):
    """What was reserved, as a tensor of `length` steps that keeps its spare capacity."""

    axis: int
    length: Dim

    def infer(self, whole: TensorType) -> TensorType:
        return _resized(whole, self.axis, self.length)

    def evaluate(self, whole: Array) -> Array:
        return np.take(whole, range(*concrete((self.length,))), self.axis)


def _resized(x: TensorType, axis: int, extent: Dim) -> TensorType:
    return x.with_shape((*x.shape[:axis], extent, *x.shape[axis + 1 :]))
