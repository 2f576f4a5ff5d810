"""Statistics of paired times. They assume nothing about the distribution of a machine's noise."""

import itertools
import math
import statistics
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from lissom.runtime.inputs import Array


@dataclass(frozen=True)
class Ratio:
    """The median of one side's time over the other's, and the sign test's bounds on it."""

    median: float
    low: float
    high: float

    @classmethod
    def of(cls, ratios: Iterable[float], risk: float) -> "Ratio":
        """Each bound is wrong with probability at most `risk`. Too few pairs give 0 and inf."""
        ordered = sorted(map(float, ratios))
        count = len(ordered)
        tails = itertools.accumulate(math.comb(count, n) for n in range(count // 2))
        rank = sum(tail / 2**count <= risk for tail in tails)
        low, high = (ordered[rank - 1], ordered[-rank]) if rank else (0, math.inf)
        return cls(statistics.median(ordered), low, high)


def paired_ratios(ours: Sequence[Array], theirs: Sequence[Array]) -> Array:
    """For each round, our total time over theirs.

    Each side has one series of times for each input. Longer series are cut to the shortest.
    """
    rounds = min(map(len, ours))
    totals = [np.sum([each[:rounds] for each in side], axis=0) + 1e-12 for side in (ours, theirs)]
    ratios: Array = totals[0] / totals[1]
    return ratios
