"""Conversions to the dtypes that ml_dtypes adds."""

import ml_dtypes
import numpy as np
import pytest

from lissom.runtime.dtypes import rounded_once


@pytest.mark.parametrize(
    ("number", "dtype", "nearest"),
    [
        (1 + 2**-8 + 2**-40, np.float64, 1 + 2**-7),
        (1 + 2**-8, np.float64, 1),
        (-(1 + 3 * 2**-8 - 2**-40), np.float64, -(1 + 2**-7)),
        (2**30 + 2**22 + 1, np.int32, 2**30 + 2**23),
        (-(2**62 + 2**54 + 1), np.int64, -(2**62 + 2**55)),
        (2**63 + 2**55 + 1, np.uint64, 2**63 + 2**56),
        (1e300, np.float64, np.inf),
        (-np.inf, np.float64, -np.inf),
        (1e-300, np.float64, 0),
        (np.nan, np.float64, np.nan),
    ],
)
@pytest.mark.parametrize("shape", [(), (3,)])
def test_a_wide_number_becomes_the_nearest_bfloat16(number, dtype, nearest, shape):
    result = rounded_once(np.full(shape, number, dtype), np.dtype(ml_dtypes.bfloat16))
    expected = np.full(shape, nearest, np.float64)
    np.testing.assert_array_equal(result.astype(np.float64), expected, strict=True)
