"""Kinds of fault that other engines have shipped, compiled in three ways."""

import numpy as np
import pytest

import lissom
from operators.cases.case import INT64_MAX, INT64_MIN, Case, extreme, grid, one_of, rows
from support.onnx_models import assert_same

DIVISORS = {"b": one_of(-7, -3, -2, 2, 3, 5)}

FAULTS = [
    Case(
        "backward-slices",
        "(float[n, m] x, int64[2] s, int64[2] e, int64[2] t) => (y) { y = Slice(x, s, e, , t) }",
        rows(
            "n m s e t",
            (7, 19, [5, -1], [0, INT64_MIN], [-2, -4]),
            (3, 4, [INT64_MAX, 1], [-9, 3], [-1, -1]),
        ),
    ),
    Case(
        "signs-of-integer-quotients-and-remainders",
        """(int32[n] a, int32[m] b) => (q, r, f) {
            q = Div(a, b)  r = Mod(a, b)  f = Mod<fmod=1>(a, b) }""",
        rows("n m", (35, 35)),
        values=DIVISORS,
        reference=lambda a, b: [(a - np.fmod(a, b)) // b, a % b, np.fmod(a, b)],
    ),
    Case(
        "signs-of-float-remainders",
        "(float[n] a, float[m] b) => (y) { y = Mod<fmod=1>(a, b) }",
        rows("n m", (35, 35)),
        values={"a": one_of(-11.25, -6, -0.5, 0.5, 6, 11.25), **DIVISORS},
    ),
    *(
        Case(
            f"{operator}-by-zero",
            f"(int16[n] a, int16[m] b) => (y) {{ y = {operator}(a, b) }}",
            [],
            [({"n": 19, "b": [1] * 18 + [0]}, "zero")],
        )
        for operator in ("Div", "Mod")
    ),
    *(
        Case(
            f"{operator}-out-of-range",
            f"(float[n, m] x, int64[k, j] i) => (y) {{ y = {operator}(x, i) }}",
            [{"n": 4, "m": 2, "i": [[-4, 1]]}],
            [({"n": 4, "m": 2, "i": [[index, 0]]}, "out of range") for index in (4, -5)],
        )
        for operator in ("Gather", "GatherElements")
    ),
    *(
        Case(
            f"{name}-wraps-around",
            f"""({name}[n] a, {name}[m] b) => (d, p, less) {{
                d = Sub(a, b)  s = Add(a, b)  p = Mul(s, d)  less = Less(d, a) }}""",
            rows("n m", (67, 67)),
            values=extreme,
            reference=lambda a, b: [a - b, (a + b) * (a - b), a - b < a],
        )
        for name in ("uint8", "int16", "int64")
    ),
    Case(
        "nan-survives-clamps",
        """(float[n] x) => (r, c, m, l) {
            r = Relu(x)  c = Clip(x, zero, six)  m = Max(zero, x)  l = LeakyRelu<alpha=0.5>(x) }""",
        grid(n=[35]),
        constants={"zero": 0.0, "six": 6.0},
        values=one_of(np.nan, -2, 3, 9, np.inf),
        reference=lambda x: [x.clip(0), x.clip(0, 6), x.clip(0), np.where(x < 0, x / 2, x)],
    ),
    Case(
        "sums-of-nothing",
        """(float[n, k] a, float[j, m] b, float[p] c) => (y, g, s) {
            y = MatMul(a, b)  g = Gemm(a, b, c)  s = ReduceSum(a, one) }""",
        rows("n k j m p", (7, 0, 0, 19, 19)),
        constants={"one": [1]},
        reference=lambda a, b, c: [a @ b, a @ b + c, a.sum(1, keepdims=True)],
    ),
    Case(
        "windows-that-overhang",
        """(float[n, c, h, w] x) => (a, b, m) {
            a = AveragePool<kernel_shape=[3, 2], strides=[2, 2], pads=[1, 0, 1, 0], ceil_mode=1,
                            count_include_pad=1>(x)
            b = AveragePool<kernel_shape=[3, 3], strides=[3, 2], ceil_mode=1>(x)
            m = MaxPool<kernel_shape=[2, 2], strides=[2, 3], ceil_mode=1>(x) }""",
        rows("n c h w", (1, 2, 4, 7)),
    ),
    Case(
        "ties-in-resizing-and-rounding",
        """(float[n, m] x) => (down, up, even) {
            down = Resize(x, , scales)  even = Round(x)
            up = Resize<nearest_mode="round_prefer_ceil">(x, , scales) }""",
        rows("n m", (4, 7)),
        constants={"scales": [0.5, 1.5]},
        values=one_of(-2.5, -1.5, -0.5, 0.5, 1.5, 2.5, 3.5),
    ),
    Case(
        "meanings-of-old-opsets",
        """(float[a, b, c] x) => (s, l, h) {
            s = Softmax(x)  l = LogSoftmax<axis=0>(x)  h = Hardmax(x) }""",
        rows("a b c", (2, 3, 5)),
        opset=12,
    ),
    Case(
        "transposes-before-products",
        """(float[a, b, c] x, float[d, e, f] w) => (same, batch, last) {
            t = Transpose<perm=[0, 1, 2]>(x)  same = MatMul(t, w)
            u = Transpose<perm=[1, 0, 2]>(x)  batch = MatMul(u, w)
            v = Transpose(w)  last = MatMul(x, v) }""",
        rows("a b c d e f", (3,) * 6),
    ),
    Case(
        "fused-values-that-are-also-outputs",
        """(float[n, k] x, float[j, m] w) => (y, product, e, mean) {
            product = MatMul(x, w)  r = Relu(product)  e = Exp(r)
            mean = ReduceMean(e, one)  y = Div(e, mean) }""",
        rows("n k j m", (3, 2, 2, 19)),
        constants={"one": [1]},
    ),
    Case(
        "loops-of-no-trips",
        """(int64 trips, bool go, float[n] x) => (y, all) {
            y, all = Loop(trips, go, x) <body = b(int64 i, bool c, float[n] v) => (d, w, row) {
                d = Identity(c)  w = Neg(v)  row = Abs(v) }> }""",
        rows("trips go n", (0, True, 3), (-1, True, 3), (4, False, 3)),
        reference=lambda trips, go, x: [x, np.zeros((0, 3), np.float32)],
    ),
    Case(
        "sizes-that-broadcast-either-way",
        """(float[a, b] x, float[c, d] z, bool[e] pick) => (y, chosen) {
            y = Sub(x, z)  chosen = Where(pick, x, z) }""",
        rows("a b c d e", (1, 19, 4, 1, 19), (4, 1, 1, 1, 3), (0, 1, 1, 2, 1)),
        [({"a": 2, "b": 1, "c": 3, "d": 1, "e": 1}, "broadcast")],
    ),
]

WAYS = {
    "run-time-inputs": lambda feed: {"shapes": {name: x.shape for name, x in feed.items()}},
    "constants": lambda feed: {"params": feed},
    "symbolic": lambda feed: {},
}


@pytest.mark.parametrize("options", WAYS.values(), ids=WAYS)
@pytest.mark.parametrize("case", FAULTS, ids=lambda case: case.name)
def test_known_fault(case, options):
    model = case.model()

    def run(feed):
        exe = lissom.compile(model, **options(feed))
        results = lissom.VirtualMachine(exe).run(
            {x: feed[x] for x in exe.get_function_params("main")}
        )
        return [x.numpy() for x in (results if isinstance(results, tuple) else [results])]

    for sizes, pattern in case.failures:
        with pytest.raises(lissom.Error, match=pattern):
            run(case.feed(model, sizes))
    for sizes in case.runs:
        feed = case.feed(model, sizes)
        assert_same(run(feed), case.oracle(model)(feed), note=f"with {sizes}")
