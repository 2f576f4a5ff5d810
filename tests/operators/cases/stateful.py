"""Linear attention and the operators around it, of ONNX and of ONNX Runtime."""

from operators.cases.case import Case, between, grid, rows, specified

GATES = {"decay": between(-2, 0), "beta": between(0, 0.5)}

CASES = [
    specified(
        "LinearAttention",
        """(float[b, n, 12] q, float[b, n, 6] k, float[b, n, 10] v, float[b, 2, 3, 5] past,
            float[b, n, 6] decay, float[b, n, 2] beta) => (y, present, z, state) {
            y, present = LinearAttention<q_num_heads=4, kv_num_heads=2>(q, k, v, past, decay, beta)
            z, state = LinearAttention<q_num_heads=4, kv_num_heads=2, update_rule="linear">(q, k, v)
            }""",
        rows("b n", (1, 1), (2, 9), (1, 0)),
        values=GATES,
    ),
    specified(
        "CausalConvWithState",
        """(float[2, 5, n] x, float[5, 1, 3] w, float[5] b, float[2, 5, 4] past)
            => (y, present, z, state) {
            y, present = CausalConvWithState<dilation=2, activation="silu">(x, w, b, past)
            z, state = CausalConvWithState(x, w) }""",
        grid(n=[0, 1, 19]),
    ),
    specified(
        "LinearAttention-of-halves",
        """(float16[2, n, 3] q, float16[2, n, 4] v, float16[2, n, 1] beta) => (y, state, states) {
            y, state, states = LinearAttention<q_num_heads=1, kv_num_heads=1, v_num_heads=2,
                update_rule="delta">(q, q, v, , , beta) }""",
        grid(n=[3]),
        values=GATES,
        tolerance=2e-3,
    ),
    Case(
        "LinearAttention-of-ONNX-Runtime",
        """(float[b, n, 6] q, float[b, n, 6] k, float[b, n, 20] v, float[b, 4, 3, 5] past,
            float[b, n, 4] a, float[4] BIAS, float[4] decay, float[5] G) => (y, present, z) {
            g, beta = com.microsoft.LinearAttentionGate(a, BIAS, decay, a)
            y, present = com.microsoft.LinearAttention<q_num_heads=2, kv_num_heads=4, scale=0.5>(
                q, k, v, past, g, beta)
            z = com.microsoft.GatedRMSNorm(y, G, v) }""",
        rows("b n", (1, 1), (2, 5)),
        values=GATES,
    ),
    Case(
        "CausalConvWithState-of-ONNX-Runtime",
        """(float[2, 5, n] x, float[2, n, 5] last, float[5, 1, 9] LONG, float[5, 1, 2] W,
            float[5] B, float[2, 5, 16] past) => (y, present, z, state) {
            y, present = com.microsoft.CausalConvWithState<dilation=2>(x, LONG, B, past)
            z, state = com.microsoft.CausalConvWithState<channels_last=1, activation="swish">(
                last, W) }""",
        grid(n=[1, 19]),
    ),
]
