"""Determinants."""

import numpy as np

from operators.cases.case import Case, between, grid, rows


def in_float64(x):
    return [np.linalg.det(x.astype(np.float64)).astype(x.dtype)]


CASES = [
    Case(
        "Det",
        "(float[2, b, n, m] x) => (y) { y = Det(x) }",
        rows("b n m", *((b, n, n) for b, n in [(1, 0), (3, 1), (9, 2), (0, 3), (5, 4), (2, 35)])),
        [({"b": 1, "n": 2, "m": 3}, "2 rows and 3 columns")],
        reference=in_float64,
    ),
    Case(
        "Det-of-permutations-and-singular-matrices",
        "(int32[200, 3, 3] x) => (y) { real = Cast<to=11>(x)  y = Det(real) }",
        values=between(0, 1),
        reference=lambda x: [np.linalg.det(x).round()],
    ),
    Case(
        "Det-of-one-matrix",
        "(float[2, 2] x) => (y) { y = Det(x) }",
        grid(x=[[[1e-30, 1], [1, 1]], [[1, np.nan], [2, 3]], [[1e30, 0], [0, 1e-30]]]),
        reference=in_float64,
    ),
]
