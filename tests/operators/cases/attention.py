"""The standard attention operators, and the other parts of a transformer."""

import numpy as np

from operators.cases.case import Case, between, grid, one_of, rows, specified

HEADS = "float[b, 4, n, 5] q, float[b, 2, m, 5] k, float[b, 2, m, 3] v"
LENGTHS = rows("b n m", (1, 1, 1), (2, 7, 19), (1, 18, 4))


CASES = [
    Case(
        "Attention-with-masks",
        f"""({HEADS}, float[b, 1, n, m] bias, bool[n, m] mask) => (y, z) {{
            y = Attention<scale=0.3>(q, k, v, bias)  z = Attention(q, k, v, mask) }}""",
        LENGTHS,
        values={"mask": one_of(True, True, False)},
        opset=23,
    ),
    Case(
        "Attention-with-a-cache",
        """(float[b, n, 16] q, float[b, n, 8] k, float[b, n, 8] v, float[b, 2, p, 4] pk,
            float[b, 2, p, 4] pv) => (y, keys, values) {
            y, keys, values = Attention<q_num_heads=4, kv_num_heads=2, is_causal=1, softcap=2.0>(
                q, k, v, , pk, pv) }""",
        rows("b n p", (1, 1, 0), (2, 9, 0), (2, 1, 17), (1, 7, 3)),
        opset=23,
    ),
    specified(
        "Attention-in-a-window",
        f"""({HEADS}, int64[b] used) => (y, weights, z) {{
            y, "", "", weights = Attention<left_window_size=2, right_window_size=1,
                qk_matmul_output_mode=3>(q, k, v)
            z = Attention<is_causal=1, left_window_size=3>(q, k, v, , , , used) }}""",
        rows("b n m used", (1, 1, 1, [1]), (2, 7, 19, [19, 4]), (1, 18, 4, [3])),
    ),
    Case(
        "RotaryEmbedding",
        """(float[b, n, 24] x, float[b, 3, n, 8] heads, int64[b, n] places, float[9, 4] COS,
            float[9, 4] SIN, float[b, n, 3] cos, float[b, n, 3] sin) => (y, z) {
            y = RotaryEmbedding<num_heads=3>(x, COS, SIN, places)
            z = RotaryEmbedding<interleaved=1, rotary_embedding_dim=6>(heads, cos, sin) }""",
        rows("b n", (1, 1), (2, 7)),
        [({"b": 1, "n": 1, "places": [[9]]}, "out of range")],
        values={"places": between(0, 8)},
        opset=23,
    ),
    specified(
        "FlexAttention",
        f"""({HEADS}) => (y, z) {{
            y = ai.onnx.preview.FlexAttention(q, k, v)
            z = ai.onnx.preview.FlexAttention<scale=0.5,
                score_mod=capped (float[b, 4, n, m] s) => (float[b, 4, n, m] t) {{ t = Tanh(s) }},
                prob_mod=squared (float[b, 4, n, m] s) => (float[b, 4, n, m] t) {{ t = Mul(s, s) }}
                >(q, k, v) }}""",
        LENGTHS,
    ),
    Case(
        "GroupedMatMul",
        """(float[n, 5] x, float[3, 5, 7] w, float[g, 7, 5] u, float[3, 7] bias,
            int64[n, k] choices) => (y, z) {
            y = GroupedMatMul(x, w, choices, bias)  z = GroupedMatMul<transB=1>(x, u, choices) }""",
        rows("n k g", (1, 1, 3), (19, 2, 4), (0, 2, 3)),
        [({"n": 1, "g": 4, "choices": [[3]]}, "out of range")],
        values={"choices": between(0, 2)},
        opset=29,
        reference=lambda x, w, u, bias, choices: [
            np.einsum("nd,nkde->nke", x, w[choices]) + bias[choices],
            np.einsum("nd,nked->nke", x, u[choices]),
        ],
    ),
    specified(
        "gated-linear-units",
        """(float[n, 9] a, float[n, 9] b) => (x, y, z) {
            x = SwiGLU(a, b)  y = GeGLU(a, b)  z = GeGLU<approximate="tanh">(a, b) }""",
        grid(n=[1, 5]),
    ),
]
