"""Sorting, and results whose size depends on data."""

import numpy as np

from operators.cases.case import EDGE_SIZES, Case, between, extreme, grid, one_of, rows

LONG = (49, 96, 97, 300, 1025)


def top_k(descending):
    def reference(x, k):
        def order(row):
            keys = [(v != v, v if v == v else 0) for v in row.tolist()]
            return sorted(range(len(row)), key=keys.__getitem__, reverse=descending)[: k[0]]

        indices = np.array([order(row) for row in x], np.int64).reshape(len(x), k[0])
        return [np.take_along_axis(x, indices, 1), indices]

    return reference


def unique(axis=None, sort=True):
    def reference(x):
        values, first, inverse, counts = np.unique(x, True, True, True, axis)
        order = np.arange(len(first)) if sort else np.argsort(first)
        inverse = np.argsort(order)[inverse.ravel()]
        return [values.take(order, axis or 0), first[order], inverse, counts[order]]

    return reference


def sloped(rng, shape, dtype):
    """Each element beats most of those before it, which is the slowest way through a selection."""
    return np.arange(shape[-1]) + rng.integers(0, 3, shape)


COUNTS = [
    {"b": 3, "n": n, "k": [k]}
    for n in (*EDGE_SIZES, *LONG)
    for k in sorted({0, 1, 2, 48, 49, 50, n // 2, n})
    if k <= n
]
NMS_INPUTS = "float[b,n,4] boxes, float[b,c,n] scores, int64[1] most, float[1] iou"
NMS_RUNS = [
    *grid(b=[2], c=[3], n=[1, 17, 300], most=[[0], [5], [2**63 - 1]], iou=[[0], [0.3], [1]]),
    *rows("b c n most iou", (0, 1, 4, [2], [0.5]), (1, 0, 4, [2], [0.5]), (1, 1, 0, [2], [0.5])),
]

CASES = [
    *(
        Case(
            f"TopK of {dtype}, largest={largest}, {values.__name__}",
            f"({dtype}[b,n] x, int64[1] k) => (y, i) {{ y, i = TopK<largest = {largest}>(x, k) }}",
            COUNTS,
            failures=[
                ({"b": 1, "n": 3, "k": [4]}, "size 3 has no 4"),
                ({"b": 1, "n": 3, "k": [-1]}, "-1"),
            ],
            values=values,
            reference=top_k(bool(largest)),
        )
        for dtype, largest, values in [
            ("float", 1, extreme),
            ("float", 1, sloped),
            ("double", 0, extreme),
            ("int64", 1, extreme),
            ("uint8", 0, extreme),
        ]
    ),
    Case(
        "TopK with an attribute, along the first axis",
        "(float[n,5] x) => (y, i) { y, i = TopK<k = 3, axis = 0>(x) }",
        grid(n=[3, 4, 131]),
        opset=9,
    ),
    Case(
        "TopK of a constant few",
        "(float[b,n] x) => (y, i) { y, i = TopK(x, k) }",
        rows("b n", (2, 9), (2, 700), (17, 3), (35, 40)),
        constants={"k": [3]},
    ),
    Case(
        "NonZero",
        "(float[a,b,c] x) => (y) { y = NonZero(x) }",
        grid(a=[0, 1, 3], b=[1, 7], c=[0, 1, 65]),
        values=one_of(0, -0.0, np.nan, 2),
    ),
    Case(
        "NonZero of a scalar",
        "(bool x) => (y) { y = NonZero(x) }",
        grid(x=[False, True]),
        reference=lambda x: [np.zeros((0, int(x)), np.int64)],
    ),
    Case(
        "NonZero as indices",
        """(float[n,4] x) => (y) {
            m = Greater(x, zero)  i = NonZero(m)  t = Transpose(i)  y = GatherND(x, t) }""",
        grid(n=EDGE_SIZES),
        constants={"zero": np.float32(0)},
    ),
    Case(
        "Compress",
        "(float[3,n] x, bool[m] c) => (y, z) { y = Compress<axis = -1>(x, c)  z = Compress(x, c) }",
        rows("n m", (0, 0), (1, 1), (17, 17), (65, 9), (4, 6)),
    ),
    *(
        Case(
            f"Unique, sorted={sort}, axis={axis}",
            f"(float[a,b] x) => (y, i, j, c) {{ y, i, j, c = Unique<sorted = {sort}{extra}>(x) }}",
            grid(a=[0, 1, 3, 100], b=[1, 2, 5]),
            values=one_of(-1, 0, 7) if extra else one_of(-1, 0, 7, np.inf, np.nan),
            reference=unique(axis, bool(sort)),
        )
        for sort in (0, 1)
        for axis, extra in ((None, ""), (0, ", axis = 0"), (1, ", axis = -1"))
    ),
    *(
        Case(
            f"NonMaxSuppression, center_point_box={centred}",
            f"({NMS_INPUTS}) => (y) {{ y = NonMaxSuppression<center_point_box = {centred}>"
            f"(boxes, scores, most, iou{', least' * centred}) }}",
            NMS_RUNS,
            failures=[({"b": 1, "c": 1, "n": 2, "most": [1], "iou": [1.5]}, "between 0 and 1")],
            constants={"least": np.float32([0.25])} if centred else {},
            values={"boxes": between(0, 9), "scores": one_of(0, 0.25, 0.5, 0.7, 0.9)},
        )
        for centred in (0, 1)
    ),
    Case(
        "NonMaxSuppression of boxes with no area",
        f"({NMS_INPUTS}) => (y) {{ y = NonMaxSuppression(boxes, scores, most, iou) }}",
        NMS_RUNS,
        values={"boxes": one_of(0, 1, 2)},
    ),
]
