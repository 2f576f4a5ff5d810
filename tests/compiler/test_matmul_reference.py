"""The reference product goes in steps, between which Ctrl-C takes effect."""

import numpy as np
import pytest

from lissom.compiler.ops import MatMul, matmul


@pytest.mark.parametrize("dtype", [np.float32, np.int32])
def test_no_call_of_numpy_exceeds_the_budget(dtype, monkeypatch):
    rng = np.random.default_rng(0)
    a, b = (rng.integers(9, size=shape).astype(dtype) for shape in ((2, 1, 37, 8), (1, 3, 8, 5)))
    rows, whole = [], np.matmul

    def spy(left, right, **options):
        rows.append(left.shape[-2])
        return whole(left, right, **options)

    monkeypatch.setattr(matmul, "_PRODUCTS_PER_STEP", 2 * 3 * 8 * 5 * 10)
    monkeypatch.setattr(np, "matmul", spy)
    np.testing.assert_array_equal(MatMul().evaluate(a, b), a @ b, strict=True)
    assert rows == ([10, 10, 10, 7] if dtype == np.float32 else [1] * 37)
