"""ONNX Runtime's norms, activations and products."""

import numpy as np

from operators.cases.case import Case, between, grid, one_of, rows, same_as

TOKENS = rows("b n", (1, 1), (2, 7), (1, 0))
SUMS = "float[b, n, 19] x, float[b, n, 19] skip, float[19] G, float[19] C"


def moments(x, epsilon, axis):
    center = x.mean(axis, keepdims=True)
    return center, 1 / np.sqrt(x.var(axis, keepdims=True) + np.float32(epsilon))


def skip_group_norm(x, g, b, skip, bias):
    def normalized(image):
        groups = image.reshape(len(image), -1, 2, 3)
        center, inverse = moments(groups, 1e-5, (1, 3))
        return ((groups - center) * inverse).reshape(image.shape) * g + b

    sums = x + skip[:, None, None] + bias
    y = normalized(sums)
    return [y / (1 + np.exp(-y)), sums, normalized(x).transpose(0, 3, 1, 2)]


def activated(name, *parameters):
    attributes = [f'activation="{name}"']
    attributes += [
        f"activation_{n}={p}" for n, p in zip(("alpha", "beta"), parameters, strict=False)
    ]
    return (
        f"y{name} = com.microsoft.FusedGemm<transB=1, beta=0.5, {', '.join(attributes)}>(x, W, C)"
    )


GEMMS = {
    **dict.fromkeys(("Relu", "Sigmoid", "Softplus", "Softsign", "Tanh"), ()),
    **dict.fromkeys(("Elu", "LeakyRelu", "ThresholdedRelu"), (0.25,)),
    **dict.fromkeys(("HardSigmoid", "ParametricSoftplus", "ScaledTanh"), (0.25, 0.75)),
}

CASES = [
    Case(
        "SkipLayerNormalization",
        f"""({SUMS}, float[19] B, float[n, 19] shared) => (y, sums, z) {{
            y, "", "", sums = com.microsoft.SkipLayerNormalization<epsilon=0.01>(x, skip, G, B, C)
            z = com.microsoft.SkipLayerNormalization(x, shared, G) }}""",
        TOKENS,
    ),
    Case(
        "SkipLayerNormalization-statistics",
        """(float[2, n, 5] x, float[2, n, 5] skip, float[5] g) => (y, mean, inverse) {
            y, mean, inverse = com.microsoft.SkipLayerNormalization<epsilon=0.25>(x, skip, g) }""",
        grid(n=[1, 3]),
    ),
    Case(
        "SkipSimplifiedLayerNormalization",
        f"""({SUMS}) => (y, mean, inverse, sums, z) {{
            y, mean, inverse, sums = com.microsoft.SkipSimplifiedLayerNormalization(x, skip, G, C)
            z = com.microsoft.SkipSimplifiedLayerNormalization<epsilon=0.5>(x, skip, G) }}""",
        TOKENS,
    ),
    Case(
        "SimplifiedLayerNormalization",
        """(float[n, 3, 19] x, float[19] G, float[3, 19] H) => (y, inverse, z) {
            y, inverse = SimplifiedLayerNormalization<epsilon=0.1>(x, G)
            z = SimplifiedLayerNormalization<axis=1>(x, H) }""",
        grid(n=[1, 5]),
    ),
    Case(
        "EmbedLayerNormalization",
        """(int32[b, n] ids, int32[b, n] segments, int32[b, n] mask, int32[1, n] places,
            float[11, 19] W, float[9, 19] P, float[2, 19] S, float[19] G, float[19] B)
            => (y, lengths, z, zeros, sums) {
            y, lengths = com.microsoft.EmbedLayerNormalization(ids, segments, W, P, S, G, B, mask)
            z, zeros, sums = com.microsoft.EmbedLayerNormalization<epsilon=0.1>(
                ids, , W, P, , G, B, , places) }""",
        rows("b n", (1, 1), (3, 9)),
        [
            ({"b": 1, "n": 10}, "at most 9"),
            *(({"b": 1, "n": 1, "ids": [[n]]}, "out of range") for n in (11, -1)),
        ],
        values={
            **dict.fromkeys(("ids", "places"), between(0, 8)),
            **dict.fromkeys(("segments", "mask"), one_of(0, 1)),
        },
    ),
    Case(
        "SkipGroupNorm",
        """(float[n, 2, w, 6] x, float[6] g, float[6] b, float[n, 6] skip, float[6] bias)
            => (y, sums, z) {
            y, sums = com.microsoft.SkipGroupNorm<groups=2, activation=1>(x, g, b, skip, bias)
            first = Transpose<perm=[0, 3, 1, 2]>(x)
            z = com.microsoft.GroupNorm<groups=2, activation=0, channels_last=0>(first, g, b) }""",
        rows("n w", (1, 1), (2, 9)),
        reference=skip_group_norm,
    ),
    Case(
        "Gelu-family",
        """(float[n, 19] x, float[19] B) => (a, b, c, d, e, f) {
            a = com.microsoft.Gelu(x)  b = com.microsoft.BiasGelu(x, B)
            c = com.microsoft.FastGelu(x)  d = com.microsoft.FastGelu(x, B)
            e = com.microsoft.QuickGelu(x)  f = com.microsoft.QuickGelu<alpha=1.0>(x) }""",
        grid(n=[0, 1, 9]),
        values=between(-6, 6),
    ),
    Case(
        "Gelu-family-without-a-CPU-kernel",
        """(float[2, n, 6] x, float[6, 6] w, float[6] b) => (y, z, sums) {
            y = com.microsoft.GemmFastGelu(x, w, b)  z = com.microsoft.BiasSplitGelu(x, b)
            sums = com.microsoft.BiasAdd(x, b, y) }""",
        grid(n=[1, 5]),
        reference=same_as(
            """(float[2, n, 6] x, float[6, 6] w, float[6] b) => (y, z, sums) {
            product = MatMul(x, w)  y = com.microsoft.FastGelu(product, b)  biased = Add(x, b)
            value, gate = Split<axis=2, num_outputs=2>(biased)  open = Gelu(gate)
            z = Mul(value, open)  sums = Add(biased, y) }"""
        ),
    ),
    Case(
        "FusedMatMul",
        """(float[2, n, 5] a, float[2, n, 7] b, float[7, 5] W, float[5, 2, n] c, float[5] v)
            => (w, x, y, z, dots) {
            w = com.microsoft.FusedMatMul<transA=1, alpha=0.5>(a, b)
            x = com.microsoft.TransposeMatMul<transB=1>(a, W)
            y = com.microsoft.FusedMatMul<transBatchA=1>(c, b)
            z = com.microsoft.FusedMatMul<transA=1, transBatchA=1, transBatchB=1>(c, c)
            dots = com.microsoft.FusedMatMul<transB=1>(a, v) }""",
        grid(n=[1, 17]),
    ),
    Case(
        "FusedGemm",
        f"""(float[n, 5] x, float[3, 5] W, float[3] C) => ({", ".join(f"y{n}" for n in GEMMS)}) {{
            {" ".join(activated(name, *parameters) for name, parameters in GEMMS.items())} }}""",
        grid(n=[7]),
    ),
    Case(
        "FusedConv",
        """(float[1, 2, h, 5] x, float[2, 2, 3, 3] W, float[2] B) => (y, z) {
            y = com.microsoft.FusedConv<activation="Relu", pads=[1, 1, 1, 1]>(x, W, B, x)
            z = com.microsoft.FusedConv<activation="Clip", activation_params=[-0.5, 0.7]>(x, W)
            }""",
        grid(h=[3, 8]),
    ),
]
