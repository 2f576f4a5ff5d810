"""Reductions, softmax and the normalisations."""

import numpy as np

from operators.cases.case import EDGE_SIZES, Case, between, extreme, grid, one_of, rows

ROWS = grid(n=[3], m=EDGE_SIZES[1:]) + rows("n m", (0, 5), (1, 1000), (300, 70))
BLOCKS = rows("a b c", (1, 1, 1), (2, 3, 17), (5, 16, 8), (3, 9, 65))
IMAGES = rows("n h w", (1, 1, 2), (2, 5, 7), (1, 16, 17))


def reduction(operator, axes, keepdims=1, dtype="float", runs=BLOCKS, **options):
    return Case(
        f"{operator}-{dtype}-over-{'-'.join(map(str, axes))}",
        f"({dtype}[a, b, c] x) => (y) {{ y = {operator}<keepdims={keepdims}>(x, axes) }}",
        runs,
        constants={"axes": axes},
        **options,
    )


def softmax(x):
    powers = np.exp(x - x.max(-1, keepdims=True))
    return [powers / powers.sum(-1, keepdims=True)]


def rarely_extreme(rng, shape, dtype):
    return np.where(rng.random(shape) < 0.1, extreme(rng, shape, dtype), rng.normal(size=shape))


def per_group_norm(x, scale, bias):
    groups = x.reshape(len(x), 2, -1)
    result = (groups - groups.mean(2, keepdims=True)) / np.sqrt(groups.var(2, keepdims=True) + 1e-5)
    return [(result * scale[:, None] + bias[:, None]).reshape(x.shape)]


WITH_EMPTY = [*BLOCKS, {"a": 2, "b": 0, "c": 3}, {"a": 2, "b": 3, "c": 0}]


def running_sum(name, signature, axis, runs, exclusive=0, reverse=0, **options):
    node = f"CumSum<exclusive={exclusive}, reverse={reverse}>(x, axis)"
    text = f"({signature} x) => (y) {{ y = {node} }}"
    return Case(f"CumSum-{name}", text, runs, constants={"axis": np.int64(axis)}, **options)


LENGTHS = grid(n=[2], m=[0, 1, 15, 16, 17, 255, 256, 257, 1000])

CASES = [
    running_sum("float", "float[n, m]", -1, [*LENGTHS, {"n": 0, "m": 3}], tolerance=1e-4),
    running_sum("wraps-around", "int64[n, m]", 1, LENGTHS, exclusive=1, values=extreme),
    running_sum("backward", "int32[m, n]", 0, LENGTHS, reverse=1),
    running_sum("wide-rows", "double[n, m, 64]", 1, LENGTHS[:5], exclusive=1, reverse=1),
    running_sum(
        "not-finite",
        "float[m]",
        0,
        [{"x": [*[1] * 20, np.inf, *[2] * 300, last, 3]} for last in (1, -np.inf, np.nan)],
        exclusive=1,
    ),
    reduction("ReduceSum", [2], runs=WITH_EMPTY),
    reduction("ReduceSum", [0], keepdims=0),
    reduction("ReduceMean", [0, -1], keepdims=0),
    reduction("ReduceMean", [1], dtype="int32"),
    reduction("ReduceProd", [1], runs=WITH_EMPTY),
    reduction("ReduceL1", [1, 2], dtype="double"),
    reduction("ReduceL2", [-1]),
    reduction("ReduceSumSquare", [0, 1]),
    reduction("ReduceLogSum", [2], values=between(0.1, 5)),
    reduction("ReduceLogSumExp", [2], values=between(-200, 200)),
    reduction("ReduceMin", [2], dtype="int64"),
    reduction("ReduceMax", [1], dtype="bool", values=one_of(0, 0, 0, 0, 1)),
    reduction(
        "ReduceMax",
        [2],
        runs=WITH_EMPTY,
        values=rarely_extreme,
        reference=lambda x: [x.max(2, keepdims=True, initial=-np.inf)],
    ),
    reduction(
        "ReduceMin",
        [1],
        runs=WITH_EMPTY,
        values=rarely_extreme,
        reference=lambda x: [x.min(1, keepdims=True, initial=np.inf)],
    ),
    reduction(
        "ReduceSum",
        [2],
        dtype="int32",
        values=extreme,
        reference=lambda x: [x.sum(2, np.int32, keepdims=True)],
    ),
    Case(
        "ReduceMean-of-nothing",
        """(float[n, 3] x, int32[n, 3] k) => (y, z) {
            y = ReduceMean(x, axes)  z = ReduceMean(k, axes) }""",
        grid(n=[0, 2]),
        constants={"axes": [0]},
    ),
    Case(
        "ReduceMean-of-everything",
        "(float[n, m] x) => (y) { y = ReduceMean<keepdims=0>(x) }",
        grid(n=[1, 300], m=[1, 17, 700]),
        opset=13,
    ),
    Case(
        "ReduceSumSquare-over-no-axes",
        "(float[n] x) => (y) { y = ReduceSumSquare<noop_with_empty_axes=1>(x) }",
        grid(n=[5]),
        reference=lambda x: [x * x],
    ),
    Case(
        "ArgMax-takes-the-first",
        "(float[n, m] x) => (y) { y = ArgMax<axis=1, keepdims=0>(x) }",
        ROWS,
        [({"n": 2, "m": 0}, "an empty axis")],
        values=one_of(-np.inf, -1, 0, 2, 2),
    ),
    Case(
        "ArgMin-takes-the-last",
        "(int32[m, n] x) => (y) { y = ArgMin<select_last_index=1>(x) }",
        grid(m=[1, 9, 70], n=[1, 17]),
    ),
    Case("Softmax", "(float[n, m] x) => (y) { y = Softmax(x) }", ROWS, values=between(-60, 60)),
    Case(
        "Softmax-of-NaN-and-infinities",
        "(float[n, m] x) => (y) { y = Softmax(x) }",
        [*grid(n=[40], m=[1, 5, 17]), {"x": [[-np.inf, -np.inf], [-np.inf, 3]]}],
        values=rarely_extreme,
        reference=softmax,
    ),
    Case("Softmax-inner-axis", "(float[a, b, c] x) => (y) { y = Softmax<axis=1>(x) }", WITH_EMPTY),
    Case("Softmax-11-flattens", "(float[a, b, c] x) => (y) { y = Softmax(x) }", BLOCKS, opset=11),
    Case(
        "LogSoftmax", "(float[n, m] x) => (y) { y = LogSoftmax(x) }", ROWS, values=between(-99, 9)
    ),
    Case(
        "LayerNormalization-after-a-residual",
        """(float[b, s, 77] x, float[b, s, 77] r, float[77] G, float[77] B) => (y) {
            sum = Add(x, r)  y = LayerNormalization(sum, G, B) }""",
        grid(b=[1, 3], s=[0, 1, 17]),
    ),
    Case(
        "LayerNormalization-far-from-zero",
        "(float[n, m] x, float[m] g) => (y) { y = LayerNormalization(x, g) }",
        grid(n=[3], m=[8, 17, 131]),
        values={"x": between(995, 1005)},
        tolerance=5e-4,
    ),
    Case(
        "LayerNormalization-with-statistics",
        """(float[n, 3, 5] x, float[3, 5] G) => (y, mean, inverse) {
            y, mean, inverse = LayerNormalization<axis=1, epsilon=0.1>(x, G) }""",
        grid(n=[1, 9]),
    ),
    Case(
        "layer-norm-spelled-out",
        """(float[n, 40] x, float[40] G) => (y) {
            mean = ReduceMean<axes=[-1]>(x)  d = Sub(x, mean)  squares = Pow(d, two)
            variance = ReduceMean<axes=[-1]>(squares)  padded = Add(variance, epsilon)
            deviation = Sqrt(padded)  unit = Div(d, deviation)  y = Mul(unit, G) }""",
        grid(n=[0, 1, 17]),
        constants={"two": 2.0, "epsilon": 1e-12},
        opset=11,
    ),
    Case(
        "RMSNormalization",
        "(float[n, 33] x, float[33] G) => (y) { y = RMSNormalization(x, G) }",
        grid(n=[1, 9]),
        opset=23,
    ),
    Case(
        "BatchNormalization",
        """(float[n, 3, h, w] x, float[3] G, float[3] B, float[3] M, float[3] V) => (y) {
            y = BatchNormalization<epsilon=0.01>(x, G, B, M, V) }""",
        IMAGES,
        values={"V": between(0.1, 2)},
    ),
    Case(
        "BatchNormalization-7-by-position",
        """(float[n, 3, 2] x, float[3, 2] g, float[3, 2] b, float[3, 2] m, float[3, 2] v) => (y) {
            y = BatchNormalization<spatial=0>(x, g, b, m, v) }""",
        grid(n=[1, 4]),
        values={"v": between(0.1, 2)},
        opset=7,
    ),
    Case(
        "InstanceNormalization",
        """(float[n, 3, h, w] x, float[3] G, float[3] B) => (y) {
            y = InstanceNormalization(x, G, B) }""",
        IMAGES,
    ),
    Case(
        "GroupNormalization",
        """(float[n, 6, h, w] x, float[6] G, float[6] B) => (y) {
            y = GroupNormalization<num_groups=2>(x, G, B) }""",
        IMAGES,
    ),
    Case(
        "GroupNormalization-18-scales-groups",
        """(float[n, 6, 5] x, float[2] scale, float[2] bias) => (y) {
            y = GroupNormalization<num_groups=2>(x, scale, bias) }""",
        grid(n=[1, 3]),
        opset=18,
        reference=per_group_norm,
    ),
    Case(
        "LpNormalization",
        "(float[n, m] x) => (y) { y = LpNormalization(x) }",
        [*grid(n=[3], m=[1, 17]), {"x": [[0, 0], [3, 4]]}],
    ),
    Case(
        "masked-mean-pooling",
        """(float[b, s, 24] x, int64[b, s] mask) => (y) {
            real = Cast<to=1>(mask)  weights = Unsqueeze(real, last)  kept = Mul(x, weights)
            sums = ReduceSum<keepdims=0>(kept, one)  counts = ReduceSum<keepdims=0>(weights, one)
            safe = Max(counts, tiny)  y = Div(sums, safe) }""",
        grid(b=[1, 3], s=[1, 17]),
        constants={"last": [-1], "one": [1], "tiny": 1e-9},
        values={"mask": between(0, 1)},
    ),
]
