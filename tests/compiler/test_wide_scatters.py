"""Threads divide the rows of a wide scatter's result, and updates still apply in order."""

import numpy as np
import pytest

import lissom
from support.onnx_models import parse


@pytest.mark.parametrize(("reduction", "count"), [("none", 300), ("add", 300), ("add", 9000)])
def test_any_number_of_threads_gives_the_same_rows(reduction, count):
    model = parse(f"""(float[r, w] x, int64[n, 1] i, float[n, w] u) => (y) {{
        y = ScatterND<reduction = "{reduction}">(x, i, u) }}""")
    exe, rng = lissom.compile(model), np.random.default_rng(0)
    for rows, width in [(7, 600), (1, 512), (7, 511)]:
        x, updates = (rng.integers(-9, 9, (n, width)).astype(np.float32) for n in (rows, count))
        indices, expected = rng.integers(-rows, rows, count), x.copy()
        for index, update in zip(indices, updates, strict=True):
            expected[index] = update + expected[index] * (reduction == "add")
        for threads in (1, 2, 3):
            result = lissom.VirtualMachine(exe, threads=threads).run(x, indices[:, None], updates)
            np.testing.assert_array_equal(result.numpy(), expected)
