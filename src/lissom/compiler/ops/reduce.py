"""Reductions along axes, and over sliding windows."""

from __future__ import annotations

import functools
from dataclasses import dataclass

import numpy as np

from lissom.compiler.graph.op import Access, TensorOp
from lissom.compiler.graph.types import Array, TensorType
from lissom.compiler.loop.scalar import BOOL, F64, DType, Fn, Scalar, identity
from lissom.compiler.loop.stage import Element, Operand, StageBuilder
from lissom.compiler.ops.window import Window
from lissom.compiler.sym import Shape

REDUCERS: dict[Fn, np.ufunc] = {
    Fn.ADD: np.add,
    Fn.MUL: np.multiply,
    Fn.MIN: np.minimum,
    Fn.MAX: np.maximum,
    Fn.MAX_NUMBER: np.fmax,
}


def accumulator(reducer: Fn, dtype: DType) -> DType:
    """The dtype in which a sequential reduction of any length stays accurate."""
    return F64 if reducer is Fn.ADD and dtype.kind == "f" else dtype


@dataclass(frozen=True)
class Reduce(TensorOp):
    """Combines along the ascending `axes`, which stay with size 1. MAX_NUMBER skips NaN."""

    reducer: Fn
    axes: tuple[int, ...]
    access = Access.REDUCTION

    def infer(self, x: TensorType) -> TensorType:
        self.expect(self.reducer in REDUCERS and x.dtype != BOOL, f"cannot combine {x}")
        self.expect(
            list(self.axes) == [axis for axis in range(x.rank) if axis in self.axes],
            f"{list(self.axes)} are not ascending axes of {x}",
        )
        return x.with_shape(self._kept(x.shape))

    def evaluate(self, x: Array) -> Array:
        start = identity(self.reducer, x.dtype).value
        reducer, dtype = REDUCERS[self.reducer], accumulator(self.reducer, x.dtype)
        result: Array = reducer.reduce(x, self.axes, dtype, keepdims=True, initial=start)
        return result.astype(x.dtype)

    def define(self, kernel: StageBuilder, x: Operand) -> Element:
        def term(index: Shape, offsets: Shape) -> Scalar:
            along = dict(zip(self.axes, offsets, strict=True))
            return x[tuple(along.get(axis, i) for axis, i in enumerate(index))]

        name, extents = self.reducer.name.lower(), tuple(x.shape[axis] for axis in self.axes)
        return kernel.reduce(name, self._kept(x.shape), self.reducer, extents, term).element

    def _kept(self, shape: Shape) -> Shape:
        return tuple(1 if axis in self.axes else size for axis, size in enumerate(shape))


@dataclass(frozen=True)
class Pool(TensorOp):
    """Combines each window of a channels-last tensor, leaving the padding out."""

    reducer: Fn
    window: Window
    access = Access.WINDOW

    def infer(self, x: TensorType) -> TensorType:
        self.expect(self.reducer in REDUCERS and x.dtype != BOOL, f"cannot combine {x}")
        self.expect(self.window.fits(x.rank), f"the window does not fit {x}")
        return x.with_shape((x.shape[0], *self.window.positions(x.shape), x.shape[-1]))

    def evaluate(self, x: Array) -> Array:
        taps = self.window.shifted(x, identity(self.reducer, x.dtype).value)
        views = (view.astype(accumulator(self.reducer, x.dtype), copy=False) for _, view in taps)
        return functools.reduce(REDUCERS[self.reducer], views).astype(x.dtype)

    def define(self, kernel: StageBuilder, x: Operand) -> Element:
        return self.window.combine(kernel, "pool", self.reducer, x, lambda element, *_: element)
