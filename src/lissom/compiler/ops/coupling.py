"""The probabilities of several classes, from those within each pair of them."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from lissom.compiler import sym
from lissom.compiler.graph.op import SequentialOp
from lissom.compiler.graph.types import Array, TensorType
from lissom.compiler.loop.builder import LoopBuilder, MutableArray
from lissom.compiler.loop.scalar import BOOL, Fn, Scalar, call, literal
from lissom.compiler.loop.stage import Operand

_MAX_SWEEPS = 100
_TOLERANCE = 0.005


@dataclass(frozen=True)
class CouplePairs(SequentialOp):
    """Wu, Lin and Weng's second method: the `p` with a sum of 1 for which `p @ q @ p` is least.

    A row of the input has, for each pair in an upper triangle, the chance of its first class. The
    iteration stops where LIBSVM's does, which is early enough to show in the third digit.
    """

    classes: int

    def infer(self, chances: TensorType) -> TensorType:
        pairs = self.classes * (self.classes - 1) // 2
        self.expect(
            self.classes > 1 and chances.dtype.kind == "f" and chances.shape[1:] == (pairs,),
            f"{chances} does not hold the pairs of {self.classes} classes",
        )
        return chances.with_shape((chances.shape[0], self.classes))

    def evaluate(self, chances: Array) -> Array:
        count, (first, second) = self.classes, np.triu_indices(self.classes, 1)
        beats = np.zeros((len(chances), count, count), chances.dtype)
        beats[:, first, second], beats[:, second, first] = chances, 1 - chances
        q = -beats * beats.swapaxes(1, 2)
        q[:, range(count), range(count)] = np.square(beats).sum(1)
        p = np.full((len(chances), count), 1 / count, chances.dtype)

        def residuals() -> Array:
            slopes = np.einsum("nij,nj->ni", q, p)
            differences: Array = (p * slopes).sum(1, keepdims=True) - slopes
            return differences

        for _ in range(_MAX_SWEEPS):
            if not (goes_on := (abs(residuals()) >= _TOLERANCE / count).any(1)).any():
                break
            for i in range(count):
                step = np.where(goes_on, residuals()[:, i] / q[:, i, i], 0)
                p[:, i] += step
                p /= 1 + step[:, None]
        return np.where(np.isnan(chances).any(1, keepdims=True), np.nan, p)

    def write(self, builder: LoopBuilder, result: MutableArray, chances: Operand) -> None:
        count, zero = self.classes, literal(0, chances.dtype)
        with builder.tasks(chances.shape[:1], 20 * count * count) as (row,):
            q = builder.scratch("q", chances.dtype, count, count)
            p, slopes = (builder.scratch(name, chances.dtype, count) for name in ("p", "slopes"))
            with builder.loop(count) as i:
                q[i, i], p[i] = zero, literal(1 / count, chances.dtype)
            with builder.loop(count - 1) as i, builder.loop(count - 1 - i) as later:
                j, before = i + 1 + later, sym.floordiv(i * (2 * count - 1 - i), 2)
                wins = builder.snapshot("wins", chances[row, before + later])
                loses = -wins + 1
                q[i, j] = q[j, i] = -wins * loses
                q[i, i], q[j, j] = q[i, i] + loses * loses, q[j, j] + wins * wins

            sweeps, goes_on = (
                builder.variable("sweeps", 0),
                builder.variable("on", literal(1, BOOL)),
            )
            value = builder.variable("value", zero)
            with builder.repeat_while(goes_on.value):
                value.set(_evaluate_form(builder, q, p, slopes))
                goes_on.set(literal(0, BOOL))
                with builder.loop(count) as i:
                    error = call(Fn.ABS, slopes[i] - value.value)
                    goes_on.set(goes_on.value | call(Fn.LESS_EQUAL, _TOLERANCE / count, error))
                goes_on.set(goes_on.value & (sweeps.value < _MAX_SWEEPS))
                sweeps.add(1)
                with builder.only_if(goes_on.value), builder.loop(count) as i:
                    step = builder.snapshot("step", (value.value - slopes[i]) / q[i, i])
                    scale = builder.snapshot("scale", call(Fn.DIV, 1, step + 1))
                    grown = value.value + step * (step * q[i, i] + slopes[i] * 2)
                    value.set(grown * scale * scale)
                    p[i] += step
                    with builder.loop(count) as j:
                        slopes[j] = (slopes[j] + step * q[i, j]) * scale
                        p[j] *= scale
            with builder.loop(count) as i:
                result[row, i] = p[i] + value.value * 0  # NaN if a chance is


def _evaluate_form(
    builder: LoopBuilder, q: MutableArray, p: MutableArray, slopes: MutableArray
) -> Scalar:
    """Stores `q @ p` in `slopes`, and gives `p @ q @ p`."""
    zero = literal(0, p.buffer.dtype)
    value = builder.variable("form", zero)
    with builder.loop(p.shape[0]) as i:
        slope = builder.variable("slope", zero)
        with builder.loop(p.shape[0]) as j:
            slope.set(slope.value + q[i, j] * p[j])
        slopes[i] = slope.value
        value.set(value.value + p[i] * slope.value)
    return value.value
