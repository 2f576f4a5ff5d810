"""Stores at indices that are data, and running totals."""

from fractions import Fraction

import numpy as np

from operators.cases.case import EDGE_SIZES, Case, between, extreme, grid, one_of, rows

OUT_OF_RANGE = "index -?[0-9]+ is out of range"


def means(x, i, u):
    groups = [[Fraction(value)] for value in x.tolist()]
    for index, update in zip(i, u.tolist(), strict=True):
        groups[index].append(Fraction(update))
    exact = [sum(group) / len(group) for group in groups]
    return [np.array([float(m) if x.dtype.kind == "f" else m // 1 for m in exact], x.dtype)]


def cache_update(circular):
    def reference(cache, new, starts):
        result = cache.copy()
        for row, step in np.ndindex(len(new), new.shape[2]):
            place = starts[row] + step
            result[row, :, place % cache.shape[2] if circular else place] = new[row, :, step]
        return [result]

    return reference


CASES = [
    *(
        Case(
            f"ScatterElements along axis {axis}, {reduction}",
            "(float[a,b,c] x, int64[p,q,r] i, float[p,q,r] u) => (y) "
            f'{{ y = ScatterElements<axis = {axis}, reduction = "{reduction}">(x, i, u) }}',
            rows(
                "a b c p q r",
                (3, 3, 3, 3, 3, 3),
                (4, 5, 300, 3, 2, 273),
                (3, 4, 17, 1, 4, 16),
                (3, 3, 3, 0, 1, 1),
            ),
            failures=[
                (dict.fromkeys("abcpqr", 1) | {"i": [[[1]]]}, OUT_OF_RANGE),
                (dict.fromkeys("abc", 3) | dict.fromkeys("pqr", 4), "only 3"),
            ],
            values={"i": between(-3, 2)},
        )
        for axis, reduction in [(0, "none"), (1, "add"), (2, "mul"), (-1, "none"), (1, "max")]
    ),
    Case(
        "Scatter of bools",
        "(bool[n] x, int32[m] i, bool[m] u) => (y) { y = Scatter(x, i, u) }",
        grid(n=[3, 65], m=[0, 1, 40]),
        failures=[({"n": 0, "m": 1}, "out of range")],
        values={"i": between(0, 2)},
        opset=9,
    ),
    *(
        Case(
            f"ScatterND of {depth} coordinates, {reduction}",
            f"(int32[4,5,n] x, int64[m,2,{depth}] i, int32[m,2{rest}] u) => (y) "
            f'{{ y = ScatterND<reduction = "{reduction}">(x, i, u) }}',
            grid(n=[4, 17, 300], m=[0, 1, 9]),
            failures=[({"n": 4, "m": 1, "i": [[[0] * (depth - 1) + [5]] * 2]}, OUT_OF_RANGE)],
            values={"i": between(-4, 3)},
        )
        for depth, rest, reduction in [(1, ",5,n", "add"), (2, ",n", "min"), (3, "", "add")]
    ),
    *(
        Case(
            f"Scattered means of {dtype}",
            f"({dtype}[5] x, int64[m] i, {dtype}[m] u) => (y) "
            '{ y = ScatterElements<reduction = "mean">(x, i, u) }',
            grid(m=[0, 1, 4, 40]),
            values={"x": values, "u": values, "i": between(-4, 3)},
            opset=29,
            reference=means,
        )
        for dtype, values in [
            ("int64", extreme),
            ("uint64", extreme),
            ("int8", extreme),
            ("float", one_of(3e38, 1e38, 2)),
        ]
    ),
    *(
        Case(
            f"TensorScatter, {mode}",
            "(float[2,3,9,d] cache, float[2,3,n,d] new, int64[2] starts) => (y) "
            f'{{ y = TensorScatter<mode = "{mode}">(cache, new, starts) }}',
            grid(d=[1, 20], n=[0, 1, 4], starts=[[0, 5], *more]),
            failures=[({"d": 1, "n": 2, "starts": [0, start]}, OUT_OF_RANGE) for start in wrong],
            opset=24,
            reference=cache_update(mode == "circular"),
        )
        for mode, more, wrong in [("linear", [], [8, -1]), ("circular", [[8, 30]], [])]
    ),
    *(
        Case(
            f"MaxPool with indices, storage_order={order}",
            "(float[b,3,h,w] x) => (y, i) { y, i = MaxPool<kernel_shape = [3,2], strides = [2,1], "
            f"dilations = [1,2], pads = [1,1,1,0], ceil_mode = 1, storage_order = {order}>(x) }}",
            grid(b=[1, 2], h=[2, 8], w=[3, 17]),
            values=one_of(-1, 0, 1, 2),
        )
        for order in (0, 1)
    ),
    Case(
        "MaxUnpool",
        """(float[b,3,h,w] x) => (y) {
            p, i = MaxPool<kernel_shape = [2,2], strides = [2,2]>(x)
            y = MaxUnpool<kernel_shape = [2,2], strides = [2,2]>(p, i) }""",
        grid(b=[1, 2], h=[2, 8], w=[4, 18]),
    ),
    Case(
        "Col2Im",
        """(float[b,12,n] x, int64[2] image) => (y) {
            y = Col2Im<strides = [2,1], dilations = [1,2], pads = [1,0,2,1]>(x, image, block) }""",
        rows("b n image", (1, 6, [4, 3]), (2, 32, [6, 9])),
        failures=[({"b": 1, "n": 5, "image": [4, 3]}, "has 5 on axis 2")],
        constants={"block": np.int64([3, 2])},
    ),
    *(
        Case(
            f"CumProd along axis {axis}",
            "(float[3,n,m] x) => (y, z) "
            "{ y = CumProd(x, axis)  z = CumProd<exclusive = 1, reverse = 1>(x, axis) }",
            grid(n=[0, 1, 17], m=[1, 15, 300]),
            constants={"axis": np.int64(axis)},
            values=between(0.9, 1.1),
            opset=26,
        )
        for axis in (0, 1, -1)
    ),
    *(
        Case(
            f"LogCumSumExp along axis {axis}",
            f"(float[n,17] x) => (y) {{ y = LogCumSumExp<axis = {axis}>(x) }}",
            grid(n=EDGE_SIZES[:5]),
            values=one_of(-np.inf, -np.inf, -np.inf, -90, -20, 0, 1, 3, 90, np.inf, np.nan),
            opset=29,
            reference=lambda x, axis=axis: [np.logaddexp.accumulate(x, axis)],
        )
        for axis in (0, 1)
    ),
]
