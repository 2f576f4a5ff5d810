"""Narrow floats, casts, and the arithmetic that depends on a dtype's bits."""

import ml_dtypes
import numpy as np

from operators.cases.case import Case, between, extreme, grid, one_of, specified

LENGTHS = grid(n=[0, 1, 17, 131])
EDGES = [0, -0.0, 1e-9, 0.3, 1.5, -3, 250, 460, -470, 6e4, -1e9, np.inf, -np.inf, np.nan]


def wrapped_power(a, b):
    pairs = zip(a.tolist(), b.tolist(), strict=True)
    exact = [pow(x, y, 2**64) if y >= 0 else x ** (y % 2) * (abs(x) == 1) for x, y in pairs]
    return [np.array([x % 2**64 for x in exact], np.uint64).astype(a.dtype)]


def shifts(x, count):
    width, pairs = 8 * x.itemsize, list(zip(x.tolist(), count.tolist(), strict=True))
    left = [(a << n) % 2**width if 0 <= n < width else 0 for a, n in pairs]
    right = [a >> (n if 0 <= n < width else width) for a, n in pairs]
    return [np.array(left, np.uint64).astype(x.dtype), np.array(right, x.dtype)]


def powers_of_two(x):
    """Rounded up, down and to the nearest, then up without saturation."""
    bounded = np.log2(np.clip(x.astype(np.float64), 2.0**-127, 2.0**127))
    up, down = 2 ** np.ceil(bounded), 2 ** np.floor(bounded)
    results = [up, down, np.where(x >= 1.5 * down, up, down), np.where(x > 2.0**127, np.nan, up)]
    return [y.astype(ml_dtypes.float8_e8m0fnu) for y in results]


CASES = [
    Case(
        "float16-layer",
        """(float16[n, 24] x, float16[24, 40] W, float16[40] B) => (y, mean) {
            product = MatMul(x, W)  sum = Add(product, B)
            normal, mean = LayerNormalization(sum, B)  y = Softmax(normal) }""",
        LENGTHS[1:],
        tolerance=5e-3,
    ),
    Case(
        "float16-convolution",
        """(float16[1, 3, n, 9] x, float16[20, 3, 3, 3] W) => (y) {
            a = Conv<pads=[1, 1, 1, 1]>(x, W)  b = Relu(a)
            y = MaxPool<kernel_shape=[2, 2]>(b) }""",
        grid(n=[2, 17]),
        tolerance=2e-3,
    ),
    Case(
        "float16-keeps-float32-between-operators",
        "(float16[n] x, float16[n] big) => (y) { sum = Add(x, big)  y = Sub(sum, big) }",
        LENGTHS,
        values={"big": one_of(1, 1024, 65504)},
        reference=lambda x, big: [(x.astype(np.float32) + big - big).astype(np.float16)],
        tolerance=0,
    ),
    Case(
        "bfloat16-is-summed-in-float32",
        "(bfloat16[n] x) => (y) { y = ReduceSum<keepdims=0>(x) }",
        grid(n=[0, 1024]),
        values=one_of(1),
        reference=lambda x: [np.array(x.size, x.dtype)],
        tolerance=0,
    ),
    specified(
        "narrow-elements-move",
        """(float8e4m3fn[n, 5] x, int4[n, 5] k) => (y, z) {
            pads = Constant<value_ints=[0, 1, 0, 2]>()  turned = Transpose(x)
            y = Pad(turned, pads)  z = Transpose(k) }""",
        LENGTHS,
        values=between(-8, 7),
    ),
    *(
        specified(
            f"Cast-to-float8-saturate={saturate}",
            "(float[n] x) => (a, b, c, d) {"
            + " ".join(
                f"{y} = Cast<to={code}, saturate={saturate}>(x)"
                for code, y in enumerate("abcd", 17)
            )
            + "}",
            [{"x": EDGES}],
            tolerance=0,
        )
        for saturate in (0, 1)
    ),
    Case(
        "Cast-to-fnuz-loses-infinity-before-opset-24",
        "(float[n] x) => (y) { narrow = Cast<to=18>(x)  y = Cast<to=1>(narrow) }",
        [{"x": [np.inf, 1e9, -np.inf]}],
        reference=lambda x: [np.array([np.nan, 240, np.nan], np.float32)],
    ),
    Case(
        "Cast-to-powers-of-two",
        """(float[n] x) => (up, down, nearest, loose) {
            up = Cast<to=24>(x)  down = Cast<to=24, round_mode="down">(x)
            nearest = Cast<to=24, round_mode="nearest">(x)  loose = Cast<to=24, saturate=0>(x) }""",
        [{"x": [1e-38, 0.3, 1, 1.4, 1.5, 3, 1e9, 3e38, np.inf, np.nan]}],
        opset=24,
        reference=powers_of_two,
        tolerance=0,
    ),
    Case(
        "BitCast",
        "(float[n] x, uint16[n] k) => (y, z) { y = BitCast<to=6>(x)  z = BitCast<to=10>(k) }",
        LENGTHS,
        opset=26,
        values=extreme,
        reference=lambda x, k: [x.view(np.int32), k.view(np.float16)],
        tolerance=0,
    ),
    *(
        Case(
            f"BitShift-{dtype}",
            f"""({dtype}[n] x, {dtype}[n] count) => (left, right) {{
                left = BitShift<direction="LEFT">(x, count)
                right = BitShift<direction="RIGHT">(x, count) }}""",
            LENGTHS,
            opset=28,
            values=extreme,
            reference=shifts,
        )
        for dtype in ("int8", "uint8", "int32", "uint64")
    ),
    *(
        Case(
            f"Pow-of-{base}-to-{exponent}",
            f"({base}[n] a, {exponent}[n] b) => (y) {{ y = Pow(a, b) }}",
            LENGTHS,
            [({"a": [0], "b": [-1]}, "division by zero")] * exponent.startswith("int"),
            values={"a": one_of(-7, -2, -1, 1, 2, 3, 46341), "b": extreme},
            reference=wrapped_power,
        )
        for base, exponent in (("int32", "int64"), ("int64", "int8"), ("int64", "uint64"))
    ),
    Case(
        "Pow-of-integers-to-floats",
        "(int64[n] a, float[n] b) => (y) { y = Pow(a, b) }",
        [{"a": [3, 10, 49, 2, 7, -3], "b": [20, 15, 0.5, -1, 0, 3]}],
    ),
    Case(
        "Log1p-and-Expm1-keep-small-numbers",
        """(float[n] x) => (y, z) {
            low = Log1p(x)  y = Div(low, x)  high = Expm1(x)  z = Div(high, x) }""",
        [{"x": [*np.geomspace(1e-30, 80, 99), *-np.geomspace(1e-30, 2, 99), -1]}],
        opset=29,
        reference=lambda x: [np.log1p(x) / x, np.expm1(x) / x],
        tolerance=4e-7,
    ),
    Case(
        "LogCumSumExp-of-float64",
        "(double[n] x) => (y) { y = LogCumSumExp<axis=0>(x) }",
        LENGTHS,
        opset=29,
        reference=lambda x: [np.logaddexp.accumulate(x)],
        tolerance=1e-14,
    ),
    specified(
        "integers-meet-fractions",
        """(int32[n, 4] x, int32[4, 4] w) => (y, z) {
            y = Gemm<alpha=0.5, beta=1.25>(x, w, x)  z = Shrink<bias=1.5, lambd=2.5>(x) }""",
        LENGTHS,
    ),
    specified(
        "Resize-rounds-and-saturates-integers",
        """(uint8[1, 1, n, 4] x) => (y) {
            scales = Constant<value_floats=[1.0, 1.0, 2.0, 2.0]>()
            y = Resize<mode="cubic">(x, "", scales) }""",
        grid(n=[1, 5]),
        values=extreme,
    ),
]
