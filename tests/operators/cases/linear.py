"""Matrix products, and the attention blocks made of them."""

import numpy as np

from operators.cases.case import Case, between, grid, one_of, rows

ROW_COUNTS = grid(m=[0, *range(1, 16), 27, 64, 65, 200])
SEQUENCES = rows("b s", (1, 1), (1, 7), (2, 16), (3, 17), (1, 65), (2, 130))


def dense(depth, columns):
    return Case(
        f"MatMul-by-weights-{depth}x{columns}",
        f"(float[m, {depth}] x, float[{depth}, {columns}] W) => (y) {{ y = MatMul(x, W) }}",
        ROW_COUNTS,
    )


def product(a, b):
    return [a @ b]


CASES = [
    *(dense(*sizes) for sizes in [(1, 1), (7, 5), (33, 17), (16, 64), (19, 65), (1100, 200)]),
    *(
        Case(
            f"MatMul-in-partial-sums-{m}x{k}x{n}",
            f"(float[{m}, {k}] x, float[{k}, {n}] W) => (y) {{ y = MatMul(x, W) }}",
            grid(m=[1, 3, 9] if m == "m" else [1]),
        )
        for m, k, n in [(1, 4100, 10), (1, 258, 16), ("m", 2500, 3)]
    ),
    Case(
        "MatMul-of-any-sizes",
        "(float[m, k] a, float[j, n] b) => (y) { y = MatMul(a, b) }",
        [
            {"m": m, "k": k, "j": k, "n": n}
            for m in (0, 1, 5, 13)
            for k in (0, 1, 17)
            for n in (0, 1, 15, 16, 64, 67, 130)
        ],
        [({"m": 2, "k": 3, "j": 4, "n": 2}, "3 columns cannot be multiplied by one with 4 rows")],
        reference=product,
    ),
    Case(
        "MatMul-with-batches-that-broadcast",
        "(float[p, 1, m, 9] a, float[q, 9, n] b) => (y) { y = MatMul(a, b) }",
        rows("p q m n", (1, 1, 1, 1), (2, 3, 7, 17), (3, 1, 8, 64), (0, 2, 3, 3)),
        reference=product,
    ),
    Case(
        "MatMul-with-batches-decided-at-run-time",
        "(float[p, 4, 6] a, float[q, 6, 5] b) => (y) { y = MatMul(a, b) }",
        rows("p q", (3, 3), (1, 4), (2, 1)),
        [({"p": 2, "q": 3}, "do not broadcast")],
    ),
    Case(
        "MatMul-of-vectors",
        """(float[k] v, float[2, k, k] a) => (left, right, dot) {
            left = MatMul(v, a)  right = MatMul(a, v)  dot = MatMul(v, v) }""",
        grid(k=[1, 8, 67]),
    ),
    Case(
        "MatMul-with-weights-on-the-left",
        "(float[b, 12, n] x, float[7, 12] W) => (y) { y = MatMul(W, x) }",
        grid(b=[1, 2], n=[1, 17, 70]),
    ),
    Case(
        "MatMul-of-integers",
        "(int32[m, 9] a, int32[9, n] b) => (y) { y = MatMul(a, b) }",
        grid(m=[1, 7], n=[3, 65]),
        values=between(-(2**20), 2**20),
        reference=product,
    ),
    Case(
        "MatMul-of-doubles",
        "(double[m, 21] x, double[21, 37] W) => (y) { y = MatMul(x, W) }",
        grid(m=[1, 13]),
        tolerance=1e-12,
    ),
    Case(
        "MatMul-keeps-NaN-in-its-row",
        "(float[m, 3] x, float[3, 5] W) => (y) { y = MatMul(x, W) }",
        [{"x": [[1, 2, 3], [np.nan, 0, 0], [0, np.inf, 0], [4, 5, 6]]}],
    ),
    Case(
        "Gemm",
        "(float[m, 20] x, float[70, 20] W, float[70] B) => (y) { y = Gemm<transB=1>(x, W, B) }",
        ROW_COUNTS,
    ),
    Case(
        "Gemm-transposed-and-scaled",
        """(float[k, m] a, float[k, n] b, float[m, 1] c) => (y) {
            y = Gemm<transA=1, alpha=0.5, beta=-2.0>(a, b, c) }""",
        rows("m k n", (1, 1, 1), (7, 9, 17), (16, 3, 65)),
    ),
    Case(
        "feed-forward-block",
        """(float[b, s, 24] x, float[24, 100] W, float[100] B, float[100, 24] V, float[24] G)
            => (y) {
            up = MatMul(x, W)  biased = Add(up, B)  active = Gelu(biased)
            down = MatMul(active, V)  sum = Add(down, x)  y = LayerNormalization(sum, G) }""",
        SEQUENCES,
    ),
    Case(
        "gated-products-of-one-input",
        """(float[m, 18] x, float[18, 40] W, float[18, 40] V) => (y, g) {
            g = MatMul(x, W)  u = MatMul(x, V)  s = Sigmoid(g)  y = Mul(s, u) }""",
        grid(m=[1, 7, 33]),
    ),
    Case(
        "self-attention-with-a-padding-mask",
        """(float[b, s, 24] x, int64[b, s] mask, float[24, 24] Q, float[24, 24] K, float[24, 24] V)
            => (y) {
            q0 = MatMul(x, Q)  q1 = Reshape(q0, split)  q = Transpose<perm=[0, 2, 1, 3]>(q1)
            k0 = MatMul(x, K)  k1 = Reshape(k0, split)  k = Transpose<perm=[0, 2, 3, 1]>(k1)
            v0 = MatMul(x, V)  v1 = Reshape(v0, split)  v = Transpose<perm=[0, 2, 1, 3]>(v1)
            real = Cast<to=1>(mask)  wide = Unsqueeze(real, axes)
            hidden = Sub(one, wide)  penalty = Mul(hidden, lowest)
            scores = MatMul(q, k)  scaled = Div(scores, root)  masked = Add(scaled, penalty)
            p = Softmax(masked)  mixed = MatMul(p, v)
            merged = Transpose<perm=[0, 2, 1, 3]>(mixed)  y = Reshape(merged, joined) }""",
        [*SEQUENCES, {"b": 2, "s": 3, "mask": [[0, 0, 0], [1, 1, 0]]}],
        constants={
            "split": [0, 0, 2, 12],
            "joined": [0, 0, 24],
            "axes": [1, 2],
            "one": 1.0,
            "lowest": -3.4028234e38,
            "root": 12**0.5,
        },
        values={"mask": one_of(0, 1, 1, 1)},
    ),
    Case(
        "cross-attention-with-rows-masked-out",
        """(float[b, 2, s, 16] q, float[b, 2, t, 16] k, float[b, 2, t, 20] v, bool[b, 1, s, t] seen)
            => (y) {
            kt = Transpose<perm=[0, 1, 3, 2]>(k)  scores = MatMul(q, kt)
            penalty = Where(seen, zero, never)  masked = Add(scores, penalty)
            p = Softmax(masked)  empty = IsNaN(p)  safe = Where(empty, zero, p)
            y = MatMul(safe, v) }""",
        rows("b s t", (1, 1, 1), (2, 9, 2), (1, 1, 70), (2, 17, 64), (1, 70, 129)),
        constants={"zero": 0.0, "never": -np.inf},
    ),
    Case(
        "attention-over-a-growing-cache",
        """(float[2, s, 8] x, float[2, past, 8] cache) => (y, keys) {
            keys = Concat<axis=1>(cache, x)  kt = Transpose<perm=[0, 2, 1]>(keys)
            scores = MatMul(x, kt)  p = Softmax(scores)  y = MatMul(p, keys) }""",
        grid(s=[1, 5], past=[0, 1, 63]),
    ),
]
