"""ONNX Runtime's attention operators, with their masks and caches."""

from operators.cases.case import Case, between, grid, one_of, rows, same_as

STEPS = rows("b n p t", (1, 1, 0, 1), (2, 5, 0, 5), (2, 1, 17, 18), (1, 9, 3, 12))
"""The batch, and the numbers of new, past and all positions."""

PROJECTED = "float[b, n, 7] x, float[7, 24] W, float[24] B"
HEADS = "float[b, n, 8] q, float[b, m, 8] k, float[b, m, 8] v"
GROUPED = "float[b, n, 64] q, float[b, n, 32] k, float[b, n, 32] v"
CACHE = "float[b, 2, p, 16] pk, float[b, 2, p, 16] pv, int32[b] last, int32 total"
ANGLES = "float[40, 8] COS, float[40, 8] SIN"
MASK = {"mask": one_of(0, 1, 1)}


def step(n, p, *last, total=None, **more):
    """`last` is each entry's last position after a step of `n`, with a cache of capacity `p`."""
    total = total or max(last) + 1
    return {"b": len(last), "n": n, "p": p, "t": total, "last": last, "total": total, **more}


GROWING = [step(1, 0, 0), step(5, 0, 4, 4), step(1, 17, 17, 17), step(9, 3, 11), step(1, 6, 6, 2)]
IN_PLACE = [step(3, 20, 2), step(1, 20, 7, 19), step(4, 20, 8)]


def group_query(name, attributes="", inputs="", operands="", runs=GROWING, more="", **options):
    text = f"""({GROUPED}, {CACHE} {inputs}) => (y, keys, values {more}) {{
        y, keys, values {more} = com.microsoft.GroupQueryAttention<num_heads=4, kv_num_heads=2
            {attributes}>(q, k, v, pk, pv, last, total {operands}) }}"""
    return Case(f"GroupQueryAttention-{name}", text, runs, **options)


def without_cache_outputs(name, attributes, inputs, operands, runs):
    """For the modes that leave some rows of the cache unspecified."""
    text = group_query(name, attributes, inputs, operands).text
    return Case(
        f"GroupQueryAttention-{name}", text.replace("=> (y, keys, values )", "=> (y)"), runs
    )


CASES = [
    Case(
        "Attention-of-BERT",
        f"""({PROJECTED}, int32[b] ends, int32[b, n] mask, int32[b, n, n] pairs) => (y, z, w) {{
            y = com.microsoft.Attention<num_heads=2>(x, W, B, ends)
            z = com.microsoft.Attention<num_heads=4, scale=0.3, mask_filter_value=-2.0>(
                x, W, B, mask)
            w = com.microsoft.Attention<num_heads=2, qkv_hidden_sizes=[6, 6, 12],
                mask_filter_value=-3.0>(x, W, B, pairs) }}""",
        rows("b n ends", (1, 1, [1]), (3, 17, [17, 1, 9])),
        values={**MASK, "pairs": one_of(0, 1)},
    ),
    Case(
        "Attention-between-positions",
        f"""({PROJECTED}, int32[c] edges, float[1, 2, n, n] bias) => (y) {{
            y = com.microsoft.Attention<num_heads=2>(x, W, B, edges, , bias) }}""",
        rows("b n edges", (2, 6, [6, 4, 2, 0]), (2, 6, [3, 5])),
        [
            ({"b": 2, "n": 6, "edges": [1, 1, 1]}, "does not fit a batch of 2"),
            ({"b": 1, "n": 6, "edges": [-1]}, "index -1 is out of range"),
        ],
    ),
    Case(
        "Attention-of-GPT",
        f"""({PROJECTED}, int32[b, t] mask, float[2, b, 2, p, 4] past) => (y, present, z) {{
            y, present = com.microsoft.Attention<num_heads=2, unidirectional=1,
                mask_filter_value=-4.0>(x, W, B, mask, past)
            z = com.microsoft.Attention<num_heads=2, unidirectional=1>(x, W, B) }}""",
        STEPS,
        values=MASK,
    ),
    Case(
        "Attention-with-left-padding",
        f"""({PROJECTED}, int32[b, n] mask) => (y) {{
            y = com.microsoft.Attention<num_heads=2, unidirectional=1>(x, W, B, mask) }}""",
        [{"b": 2, "n": 4, "mask": [[0, 0, 1, 1], [0, 1, 1, 1]]}],
        tolerance=2e-3,
    ),
    Case(
        "MultiHeadAttention",
        f"""({HEADS}, float[24] B, int32[b, m] mask, float[b, 1, n, m] bias) => (y, z) {{
            y = com.microsoft.MultiHeadAttention<num_heads=2, mask_filter_value=-3.0>(
                q, k, v, B, mask, bias)
            z = com.microsoft.MultiHeadAttention<num_heads=4, scale=0.2>(q, k, v) }}""",
        rows("b n m", (1, 1, 1), (2, 7, 19), (2, 1, 5)),
        values=MASK,
    ),
    Case(
        "MultiHeadAttention-causal-across",
        f"""({HEADS}) => (y, float[b, 2, n, m] scores) {{
            y, keys, values, scores = com.microsoft.MultiHeadAttention<num_heads=2,
                unidirectional=1>(q, k, v) }}""",
        rows("b n m", (1, 1, 4), (2, 3, 3), (1, 5, 3)),
        [({"b": 1, "n": 3, "m": 5}, "not supported for 3 queries with 5 new keys")],
    ),
    Case(
        "MultiHeadAttention-with-a-cache",
        """(float[b, n, 8] q, float[b, n, 8] k, float[b, n, 8] v, float[24] B,
            float[b, 2, p, 4] pk, float[b, 2, p, 4] pv)
            => (y, keys, values, z, float[b, 2, n, t] scores) {
            y, keys, values = com.microsoft.MultiHeadAttention<num_heads=2, unidirectional=1>(
                q, k, v, B, , , pk, pv)
            z, "", "", scores = com.microsoft.MultiHeadAttention<num_heads=2>(
                q, keys, values, B) }""",
        STEPS,
    ),
    Case(
        "MultiHeadAttention-in-place",
        """(float[b, 1, 8] q, float[b, 1, 8] k, float[b, 1, 8] v, float[b, 2, 6, 4] pk,
            float[b, 2, 6, 4] pv, int32[1] p, int32[1, b, 6] beams) => (y, keys, values) {
            y, keys, values = com.microsoft.MultiHeadAttention<num_heads=2, unidirectional=1>(
                q, k, v, , , , pk, pv, p, beams) }""",
        rows("b p", (3, [5]), (3, [2])),
        [({"b": 3, "p": [6]}, "cannot hold 7")],
        values={"beams": between(0, 2)},
    ),
    Case(
        "MultiHeadAttention-packed",
        """(float[2, n, 2, 3, 4] all, float[2, 3, 8] q, float[2, n, 2, 2, 4] pairs) => (y, z) {
            y = com.microsoft.MultiHeadAttention<num_heads=2>(all)
            z = com.microsoft.MultiHeadAttention<num_heads=2>(q, pairs) }""",
        grid(n=[1, 9]),
        reference=same_as(
            """(float[2, n, 2, 3, 4] all, float[2, 3, 8] q, float[2, n, 2, 2, 4] pairs) => (y, z) {
            flat = Constant<value_ints=[0, 0, 8]>()
            a, b, c = Split<axis=3, num_outputs=3>(all)  d, e = Split<axis=3, num_outputs=2>(pairs)
            f = Reshape(a, flat)  g = Reshape(b, flat)  h = Reshape(c, flat)
            k = Reshape(d, flat)  v = Reshape(e, flat)
            y = com.microsoft.MultiHeadAttention<num_heads=2>(f, g, h)
            z = com.microsoft.MultiHeadAttention<num_heads=2>(q, k, v) }"""
        ),
    ),
    Case(
        "RotaryEmbedding-of-ONNX-Runtime",
        f"""(float[b, n, 48] x, float[b, 3, n, 16] heads, int64[b, n] places, int64[1] start,
            {ANGLES}) => (y, z, w) {{
            y = com.microsoft.RotaryEmbedding(x, places, COS, SIN)
            z = com.microsoft.RotaryEmbedding<interleaved=1, scale=0.5, is_packed_batching=1>(
                heads, start, COS, SIN)
            w = com.microsoft.RotaryEmbedding<num_heads=2, rotary_embedding_dim=16>(
                x, start, COS, SIN) }}""",
        rows("b n", (1, 1), (2, 9)),
        [({"b": 1, "n": 2, "start": [start]}, "out of range") for start in (39, -1)],
        values=dict.fromkeys(("places", "start"), between(0, 30)),
    ),
    Case(
        "RotaryEmbedding-with-wide-tables",
        f"""(float[2, n, 48] x, int64[2, n] places, {ANGLES}, float[40, w] any) => (y, z) {{
            y = com.microsoft.RotaryEmbedding<num_heads=3, rotary_embedding_dim=6>(
                x, places, COS, SIN)
            z = com.microsoft.RotaryEmbedding<num_heads=3, rotary_embedding_dim=4, interleaved=1>(
                x, places, any, any) }}""",
        rows("n w", (1, 2), (9, 8)),
        [({"n": 1, "w": 3}, "4 features are to turn, but 6 have angles")],
        values={"places": between(0, 39)},
    ),
    group_query(
        "growing",
        runs=[*GROWING, step(5, 0, 4, 2)],
        failures=[(step(1, 3, 9, total=4), "does not fit"), (step(1, 3, -5, total=4), "not fit")],
    ),
    group_query("rotary", ", do_rotary=1, scale=0.1", f", {ANGLES}", ", COS, SIN"),
    group_query(
        "at-given-positions",
        ", do_rotary=1, rotary_interleaved=1",
        f", {ANGLES}, int64[b, n] places",
        ", COS, SIN, places",
        values={"places": between(0, 39)},
    ),
    group_query("windowed", ", local_window_size=3, softcap=1.5, smooth_softmax=1"),
    group_query("both-ways", ", causal=0"),
    group_query(
        "with-bias-and-sink",
        ", qk_output=2",
        ", float[1, 4, n, t] bias, float[4] SINK",
        ", , , , bias, SINK",
        more=", weights",
    ),
    group_query("with-scores", ", qk_output=1, local_window_size=4", more=", scores"),
    without_cache_outputs(
        "of-a-padded-prompt", ", local_window_size=2", "", "", [step(8, 0, 7, 2)]
    ),
    group_query("in-place", runs=IN_PLACE),
    without_cache_outputs(
        "of-counted-rows",
        ", do_rotary=1",
        f", {ANGLES}, int64[b, n] places, int32[b] counts",
        ", COS, SIN, places, , , , , , , counts",
        [
            step(3, 9, 2, 7, total=9, counts=[3, 3], places=[[4, 2, 9], [1, 1, 7]]),
            step(3, 3, 2, counts=[3], places=[[4, 2, 9]]),
        ],
    ),
    without_cache_outputs(
        "with-a-sliding-cache",
        ", local_window_size=3, sliding_window_cache=1",
        "",
        "",
        [step(2, 5, 1), step(7, 5, 6), step(1, 5, 5, 11), step(4, 5, 12), step(1, 3, 8)],
    ),
    Case(
        "GroupQueryAttention-of-halves",
        """(float16[b, n, 64] x, int32[b] last, int32 total) => (y, keys, values) {
            y, keys, values = com.microsoft.GroupQueryAttention<num_heads=2, kv_num_heads=1>(
                x, , , , , last, total) }""",
        [step(5, 0, 4)],
        tolerance=5e-3,
    ),
    Case(
        "GroupQueryAttention-packed",
        f"""(float[b, n, 128] x, int32[b] last, int32 total, {ANGLES}) => (y, keys, values) {{
            y, keys, values = com.microsoft.GroupQueryAttention<num_heads=6, kv_num_heads=1,
                do_rotary=1>(x, , , , , last, total, COS, SIN) }}""",
        [step(1, 0, 0), step(7, 0, 6, 6)],
    ),
]
