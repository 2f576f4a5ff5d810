"""Operators whose results depend on positions or on neighbours."""

import numpy as np

from operators.cases.case import Case, between, grid, one_of, rows


def lrn(size, beta):
    def reference(x):
        squares = np.pad(x * x, [(0, 0), ((size - 1) // 2, size // 2), (0, 0)])
        sums = sum(squares[:, start : start + x.shape[1]] for start in range(size))
        return [x / (1 + sums * (0.5 / size)) ** beta]

    text = f"(float[2, c, w] x) => (y) {{ y = LRN<size={size}, alpha=0.5, beta={beta}>(x) }}"
    return Case(f"LRN-of-{size}", text, rows("c w", (1, 1), (19, 9)), reference=reference)


CASES = [
    lrn(4, 0.75),
    lrn(11, 0.625),
    Case(
        "LpPool",
        """(float[2, 3, h, w] x) => (y, z) {
            y = LpPool<kernel_shape=[2, 3], strides=[2, 2], pads=[0, 1, 0, 1], ceil_mode=1, p=3>(x)
            z = GlobalLpPool(x) }""",
        rows("h w", (2, 3), (7, 18)),
        opset=18,
    ),
    Case(
        "MeanVarianceNormalization",
        "(float[n, 3, 2, w] x) => (y) { y = MeanVarianceNormalization(x) }",
        rows("n w", (1, 4), (3, 17)),
    ),
    *(
        Case(
            f"Hardmax-of-opset-{opset}",
            "(float[2, n, 3] x) => (y) { y = Hardmax<axis=1>(x) }",
            grid(n=[0, 1, 17]),
            values=one_of(-np.inf, -1, 2),
            opset=opset,
        )
        for opset in (11, 13)
    ),
    Case(
        "EyeLike",
        "(float[n, m] x) => (y) { y = EyeLike<k=-1, dtype=7>(x) }",
        rows("n m", (1, 1), (4, 19), (9, 2)),
    ),
    Case(
        "OneHot",
        "(int64[n, 2] x, int64 depth, float[2] v) => (y) { y = OneHot<axis=1>(x, depth, v) }",
        grid(n=[1, 17], depth=[1, 6]),
        values={"x": between(-8, 8)},
    ),
    Case(
        "OneHot-before-negative-indices",
        "(int64[9] x) => (y) { y = OneHot(x, depth, v) }",
        constants={"depth": 5, "v": [0.0, 1.0]},
        opset=9,
        reference=lambda x: [(x[:, None] == np.arange(5)).astype(np.float32)],
    ),
    Case(
        "ReverseSequence",
        """(float[t, 3, 5] x, float[3, t] flat, int64[3] n) => (y, z) {
            y = ReverseSequence(x, n)  z = ReverseSequence<time_axis=1, batch_axis=0>(flat, n) }""",
        rows("t n", (1, [1, 1, 1]), (18, [18, 1, 7])),
        [({"t": 2, "n": [1, 3, 1]}, "between 0 and 2")],
    ),
]
