import math

import ml_dtypes
import numpy as np
import pytest

from lissom.measure.comparison import compare_value, relative_error


@pytest.mark.parametrize(
    ("outputs", "expected", "error"),
    [
        ([[100, 0], [1.5]], [[100, 1], [1]], 0.5),
        ([[0.25]], [[0]], 0.25),
        ([[]], [[]], 0),
        ([3], [2], 0.5),
        ([[True]], [[False]], 1),
        ([[math.nan, math.inf, 3]], [[math.nan, math.inf, 2]], 0.5),
        ([[math.nan]], [[1]], math.inf),
        ([[1]], [[math.nan]], math.inf),
        ([[math.inf]], [[-math.inf]], math.inf),
        ([[1, 1]], [[1]], math.inf),
        ([[1]], [[1], [1]], math.inf),
    ],
)
def test_relative_error(outputs: list, expected: list, error: float) -> None:
    assert relative_error([*map(np.array, outputs)], [*map(np.array, expected)]) == error


def test_a_noisy_output_only_has_to_be_finite_in_the_same_places() -> None:
    ours, theirs = [np.array([5.0]), np.array([3.0])], [np.array([1.0]), np.array([2.0])]
    assert relative_error(ours, theirs, noisy=1) == 0.5
    assert relative_error([np.array([math.nan])], [np.array([1.0])], noisy=1) == 1


@pytest.mark.parametrize(
    ("dtype", "precision", "tolerance"),
    [
        (np.float32, "f32", 1e-4),
        (np.float16, "f32", 8 * 2**-10),
        (ml_dtypes.bfloat16, "bf16", 8 * 2**-7),
        (np.float32, "int4", 0.5),
        (np.int64, "f32", 0),
    ],
)
def test_the_default_tolerance_follows_dtype_and_precision(dtype, precision, tolerance) -> None:
    ones = np.ones(2, dtype)
    assert compare_value("y", ones, ones, None, precision).tolerance == tolerance


def test_integers_are_exact_but_at_a_lower_precision_a_share_may_differ() -> None:
    assert compare_value("y", np.array([2**60 + 1]), np.array([2**60]), None).diverges
    ours, theirs = np.array([900, *range(19)]), np.array([1, *range(19)])
    compared = compare_value("y", ours, theirs, None, "int8")
    assert (compared.error, compared.tolerance) == (0.05, 0.1)
