"""Splits a signal into frames, which may overlap."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from lissom.compiler.graph.op import Access, TensorOp
from lissom.compiler.graph.types import Array, TensorType, concrete
from lissom.compiler.loop.stage import Element, Operand, StageBuilder
from lissom.compiler.sym import Dim


@dataclass(frozen=True)
class Frames(TensorOp):
    """The last axis as `count` rows of `length` that start `step` apart, all of which lie in it."""

    count: Dim
    length: Dim
    step: Dim
    access = Access.GATHER  # As a VIEW, its input could be recomputed for each frame.

    def infer(self, x: TensorType) -> TensorType:
        self.expect(x.rank > 0, f"{x} has no axis")
        return x.with_shape((*x.shape[:-1], self.count, self.length))

    def evaluate(self, x: Array) -> Array:
        count, length, step = concrete((self.count, self.length, self.step))
        return x[..., np.arange(count)[:, None] * step + np.arange(length)]

    def define(self, kernel: StageBuilder, x: Operand) -> Element:
        return lambda index: x[(*index[:-2], index[-2] * self.step + index[-1])]
