"""The matrices of Winograd's minimal filtering algorithm, along one axis.

The filter, as a polynomial, is evaluated at some points, and the inputs are transformed to match.
One product for each point then gives all the outputs of a tile.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from lissom.compiler.graph.types import Array
from lissom.compiler.loop.scalar import Fn, Scalar, call

POINTS = {1: (), 4: (0, 1, -1), 6: (0, 0.625, -0.625, 1.5, -1.5)}
"""The finite interpolation points for each tile size. The last point is infinity.

Points near 1 have the least rounding error, and a pair of opposite points shares partial sums.
"""


@dataclass(frozen=True)
class ToomCook:
    outputs: int
    taps: int

    @property
    def size(self) -> int:
        """The length of an input tile, and of its transform."""
        return self.outputs + self.taps - 1

    def input_matrix(self) -> Array:
        points = POINTS[self.size]
        others = [[q for q in points if q != p] for p in (*points, None)]
        rows = [np.atleast_1d(np.poly(roots))[::-1] for roots in others]
        return np.array([np.pad(row, (0, self.size - len(row))) for row in rows])

    def filter_matrix(self) -> Array:
        points = POINTS[self.size]
        scales = [np.prod([p - q for q in points if q != p]) for p in points]
        divisors: Array = np.array([*scales, 1])[:, None]
        return self._powers(self.taps) / divisors

    def output_matrix(self) -> Array:
        return self._powers(self.outputs).T

    def _powers(self, count: int) -> Array:
        finite = np.vander(np.array(POINTS[self.size], float), count, increasing=True)
        return np.vstack([finite, np.eye(count)[-1]])

    def transformed_inputs(self, inputs: Sequence[Scalar]) -> list[Scalar]:
        """The input transform. Rows for opposite points share their odd and even sums."""
        results = []
        for row in self.input_matrix():
            halves = [list(zip(row[start::2], inputs[start::2], strict=True)) for start in (1, 0)]
            signed = [_signed_sum(half) for half in halves if any(factor for factor, _ in half)]
            results.append(_sum(signed))
        return results

    def tile_outputs(self, products: Sequence[Scalar]) -> list[Scalar]:
        """The output transform. Opposite points enter as their sum or their difference."""
        results = []
        for power, row in enumerate(self.output_matrix()):
            combine = operator.sub if power % 2 else operator.add
            pairs = [(row[n], combine(*products[n : n + 2])) for n in range(1, self.size - 1, 2)]
            ends = [(row[n], products[n]) for n in sorted({0, self.size - 1})]
            results.append(_sum([*ends, *pairs]))
        return results


def _signed_sum(terms: Sequence[tuple[float, Scalar]]) -> tuple[float, Scalar]:
    """A factor and a sum whose last coefficient is 1, so that multiples share the sum."""
    last = next(factor for factor, _ in reversed(terms) if factor)
    return last, _sum([(factor / last, x) for factor, x in terms])


def _sum(terms: Sequence[tuple[float, Scalar]]) -> Scalar:
    (factor, first), *rest = sorted((t for t in terms if t[0]), key=lambda term: term[0] != 1)
    return functools.reduce(
        lambda total, term: call(Fn.MULADD, term[1], term[0], total),
        rest,
        first if factor == 1 else first * factor,
    )
