"""What times that were taken in pairs show, on a machine whose noise has no known distribution."""

import itertools
import math
import statistics
from collections.abc import Iterable
from dataclasses import dataclass


@dataclass(frozen=True)
class Ratio:
    """The median of one side's time over the other's, and the sign test's bounds on it."""

    median: float
    low: float
    high: float

    @classmethod
    def of(cls, ratios: Iterable[float], risk: float) -> "Ratio":
        """Each bound is wrong with at most that `risk`. Too few pairs bound nothing."""
        ordered = sorted(map(float, ratios))
        count = len(ordered)
        tails = itertools.accumulate(math.comb(count, n) for n in range(count // 2))
        rank = sum(tail / 2**count <= risk for tail in tails)
        low, high = (ordered[rank - 1], ordered[-rank]) if rank else (0, math.inf)
        return cls(statistics.median(ordered), low, high)
