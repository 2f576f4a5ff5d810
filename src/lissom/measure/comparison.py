"""Compares outputs with expected ones."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from lissom.measure import tolerances
from lissom.runtime.inputs import Array


def relative_error(outputs: Sequence[Array], expected: Sequence[Array], noisy: int = 0) -> float:
    """The largest difference in any output, over the largest magnitude expected in that output.

    It is infinite when shapes differ, or when a NaN or an infinity is on one side only. The first
    `noisy` outputs depend on random numbers, so they only have to be finite in the same places.
    """
    if [output.shape for output in outputs] != [output.shape for output in expected]:
        return math.inf
    sides = ([*map(np.isfinite, side[:noisy]), *side[noisy:]] for side in (outputs, expected))
    return max(map(_output_error, *sides), default=0.0)


def result_error(value: object, expected: object) -> float:
    """`relative_error` for anything that a session gives: also lists, maps, strings and None.

    It is infinite when strings, keys, lengths or dtypes differ.
    """
    if isinstance(value, list) and isinstance(expected, list):
        if len(value) != len(expected):
            return math.inf
        return max(map(result_error, value, expected), default=0.0)
    if isinstance(value, dict) and isinstance(expected, dict):
        if value.keys() != expected.keys():
            return math.inf
        return result_error(
            np.array([value[key] for key in expected]), np.array([*expected.values()])
        )
    if not (isinstance(value, np.ndarray) and isinstance(expected, np.ndarray)):
        return 0.0 if value is None and expected is None else math.inf
    if expected.dtype.kind in "OU":
        return 0.0 if np.array_equal(value, expected) else math.inf
    return relative_error([value], [expected]) if value.dtype == expected.dtype else math.inf


def differing_parts(value: object, expected: object) -> tuple[str, str]:
    """What makes `result_error` as large as it is, on each side, in a few words."""
    if isinstance(value, list) and isinstance(expected, list):
        if not len(value) == len(expected) > 0:
            return f"a list of {len(value)}", f"a list of {len(expected)}"
        return differing_parts(*_worst_pair(value, expected))
    if isinstance(value, dict) and isinstance(expected, dict) and value.keys() == expected.keys():
        return differing_parts(
            np.array([value[key] for key in expected]), np.array([*expected.values()])
        )
    if not (isinstance(value, np.ndarray) and isinstance(expected, np.ndarray)):
        return f"{value!r:.60}", f"{expected!r:.60}"
    is_text = expected.dtype.kind in "OU"
    if value.shape != expected.shape or not (is_text or value.dtype == expected.dtype):
        return f"{value.dtype}{[*value.shape]}", f"{expected.dtype}{[*expected.shape]}"
    if is_text:
        at = np.argmax(value != expected)
        return f"{value.item(at)!r:.60}", f"{expected.item(at)!r:.60}"
    ours, theirs = value.astype(np.float64), expected.astype(np.float64)
    is_same = (ours == theirs) | (np.isnan(ours) & np.isnan(theirs))
    with np.errstate(all="ignore"):
        at = np.argmax(np.where(is_same, 0, np.abs(ours - theirs)))  # NaN counts as the largest
    return str(value.flat[at]), str(expected.flat[at])


def _worst_pair(values: list[object], expected: list[object]) -> tuple[object, object]:
    return max(zip(values, expected, strict=True), key=lambda pair: result_error(*pair))


def _output_error(output: Array, expected: Array) -> float:
    output, expected = output.astype(np.float64), expected.astype(np.float64)
    finite = np.isfinite(expected) & np.isfinite(output)
    if not np.array_equal(output[~finite], expected[~finite], equal_nan=True):
        return math.inf
    difference = np.abs(output[finite] - expected[finite]).max(initial=0.0)
    return float(difference / (np.abs(expected[finite]).max(initial=0.0) or 1.0))


@dataclass(frozen=True)
class ValueComparison:
    """One named value's error, and the error that it is allowed."""

    name: str
    error: float
    tolerance: float
    has_nan: bool

    @property
    def diverges(self) -> bool:
        return self.error > self.tolerance


def compare_value(
    name: str, array: Array, expected: object, tolerance: float | None, precision: str = "f32"
) -> ValueComparison:
    """Without a `tolerance`, it takes the one for the value's dtype and the model's precision."""
    if not isinstance(expected, np.ndarray | np.generic):
        return ValueComparison(name, math.inf, 0, False)
    error = relative_error([array], [np.asarray(expected)])
    default: float = tolerances.BY_PRECISION[precision]
    if not is_integer(array):
        import ml_dtypes  # here, to keep it out of processes whose start is timed

        step = float(ml_dtypes.finfo(array.dtype).eps)
        default = max(default, tolerances.NARROW_FLOAT_STEPS * step)
    elif precision != "f32" and error < math.inf and not np.array_equal(array, expected):
        # Rounding changes some decisions, such as an ArgMax's, so the error is their share.
        error = float(np.mean(array != expected))
    else:
        default = 0
        if not error and not np.array_equal(array, expected):
            error = float(np.finfo(np.float64).eps)  # too close for float64 to tell apart
    has_nan = bool((array != array).any())
    return ValueComparison(name, error, default if tolerance is None else tolerance, has_nan)


def is_integer(array: Array) -> bool:
    return array.dtype.kind in "biu" or "int" in array.dtype.name
