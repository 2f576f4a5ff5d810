"""Compares outputs with expected ones."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray


def relative_error(outputs: Sequence[NDArray[Any]], expected: Sequence[NDArray[Any]]) -> float:
    """The largest difference in any output, over the largest magnitude expected in that output.

    Infinite when shapes differ, or when a NaN or an infinity is on one side only.
    """
    if [output.shape for output in outputs] != [output.shape for output in expected]:
        return math.inf
    return max(map(_output_error, outputs, expected), default=0.0)


def _output_error(output: NDArray[Any], expected: NDArray[Any]) -> float:
    output, expected = output.astype(np.float64), expected.astype(np.float64)
    finite = np.isfinite(expected) & np.isfinite(output)
    if not np.array_equal(output[~finite], expected[~finite], equal_nan=True):
        return math.inf
    difference = np.abs(output[finite] - expected[finite]).max(initial=0.0)
    return float(difference / (np.abs(expected[finite]).max(initial=0.0) or 1.0))
