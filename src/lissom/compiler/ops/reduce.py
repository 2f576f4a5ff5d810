"""Reductions along axes, and over sliding windows."""

from __future__ import annotations

import functools
import itertools
import math
import operator
from dataclasses import dataclass

import numpy as np

from lissom.compiler.graph.op import Access, TensorOp
from lissom.compiler.graph.types import Array, TensorType
from lissom.compiler.loop.scalar import BOOL, F64, DType, Fn, Scalar, call, identity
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
_MAX_UNROLLED_ROWS = 16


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
        window = self.window
        if kernel.stores_copies and x.shape[-1] == 1 and _is_worth_separating(window):
            leading, window = window.split(len(window.taps) - 1)
            x = self._unrolled(kernel, leading, x)
        return window.combine(kernel, "pool", self.reducer, x, lambda element, *_: element)

    def _unrolled(self, kernel: StageBuilder, window: Window, x: Operand) -> Operand:
        """The pool of `x` as one formula, which its reader computes."""
        start, image = identity(self.reducer, x.dtype), kernel.materialize("rows", x, dense_axes=2)
        padded = window.padding(start.value).applied_to(kernel, image)
        taps = list(itertools.product(*map(range, window.taps)))

        def element(index: Shape) -> Scalar:
            terms = [padded[window.without_padding().source(index, tap)] for tap in taps]
            if self.reducer is Fn.MAX_NUMBER:  # It skips NaN only in its second operand.
                terms.insert(0, start)
            return functools.reduce(functools.partial(call, self.reducer), terms)

        return Operand(x.dtype, (x.shape[0], *window.positions(x.shape), 1), element)


def _is_worth_separating(window: Window) -> bool:
    """Whether to combine rows first, in the pass that pads them, and then along each row."""
    overlaps = any(map(operator.gt, window.taps[:-1], window.strides))
    is_padded = window != window.without_padding()
    return (overlaps or is_padded) and 1 < math.prod(window.taps[:-1]) <= _MAX_UNROLLED_ROWS
