"""Quantised tensors and their products."""

import ml_dtypes
import numpy as np

from operators.cases.case import Case, between, grid, one_of, rows, specified

ROWS = grid(n=[0, 1, 7, 33])
SCALE = between(0.01, 0.05)
EXACT_SCALE = one_of(2**-4, 2**-5, 3 * 2**-6)
"""So short that products are exact, and no rounding depends on their order."""


def codes(rng, shape, dtype):
    return rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, endpoint=True)


def drawn(scale=SCALE, **others):
    """Scales have an s in their names, and other integers use their whole range."""
    scales = dict.fromkeys(["s", "S", "xs", "WS"], scale)
    return scales | dict.fromkeys(["q", "Q", "z", "Z", "W", "WZ", "YZ"], codes) | others


def round_trip(name, declarations, attributes="", runs=ROWS, failures=(), **options):
    return Case(
        f"QuantizeLinear-{name}",
        f"""({declarations}) => (y, back) {{
            y = QuantizeLinear{attributes}(x, s, z)
            back = DequantizeLinear{attributes}(y, s, z) }}""",
        runs,
        failures,
        **{"values": drawn(), "tolerance": 0, **options},
    )


def n_bits(bits, depth, zeros=None):
    blocks = -(-depth // 16)
    declared = {
        None: "",
        "packed": f", uint8[{21 * -(-blocks * bits // 8)}] Z, float[21] B",
        "float": f", float[{21 * blocks}] OFFSETS",
    }
    operands = {None: "", "packed": ', Z, "", B', "float": ", OFFSETS"}
    return Case(
        f"MatMulNBits-{bits}-{depth}-{zeros}",
        f"""(float[2, n, {depth}] x, uint8[21, {blocks}, {2 * bits}] W, float[{21 * blocks}] S
            {declared[zeros]}) => (y) {{
            y = com.microsoft.MatMulNBits<K={depth}, N=21, bits={bits}, block_size=16>
                (x, W, S{operands[zeros]}) }}""",
        ROWS,
        values=drawn(),
    )


def gathered(bits, zeros):
    declared = f", uint8[9, {-(-3 * bits // 8)}] Z" if zeros else ""
    return Case(
        f"GatherBlockQuantized-{bits}{'-with-zero-points' * zeros}",
        f"""(uint8[9, {5 * bits}] W, int64[2, n] k, float[9, 3] S{declared}) => (y) {{
            y = com.microsoft.GatherBlockQuantized<bits={bits}, block_size=16>
                (W, k, S{", Z" * zeros}) }}""",
        ROWS,
        [({"k": [[0], [9]]}, "out of range")],
        values=drawn(k=between(-9, 8)),
    )


def gathered_nibbles(dtype, gather_axis, quantize_axis):
    rng, shape = np.random.default_rng(0), (19, 3, 35)
    blocks = [-(-n // 16) if axis == quantize_axis else n for axis, n in enumerate(shape)]
    table, zeros = (rng.integers(16, size=x).astype(dtype) for x in (shape, blocks))
    return Case(
        f"GatherBlockQuantized-{np.dtype(dtype)}-{gather_axis}-{quantize_axis}",
        f"""(int32[n, 2] k, float{blocks} S) => (y) {{
            y = com.microsoft.GatherBlockQuantized<block_size=16, gather_axis={gather_axis},
                quantize_axis={quantize_axis}>(table, k, S, zeros) }}""",
        ROWS,
        constants={"table": table, "zeros": zeros},
        values=drawn(k=between(-shape[gather_axis], shape[gather_axis] - 1)),
    )


CASES = [
    round_trip("per-tensor", "float[n, 9] x, float s, uint8 z", opset=10),
    round_trip(
        "ties-and-limits",
        "float[n] x, float s, int8 z",
        runs=rows("x s z", ([0.5, 1.5, 2.5, -0.5, 126.5, 1e30, -1e30, np.inf, -np.inf], 1, 1)),
    ),
    round_trip(
        "per-axis",
        "float[n, c, 5] x, float[k] s, int16[k] z",
        runs=rows("n c k", (2, 3, 3), (0, 2, 2), (3, 17, 17)),
        failures=[({"n": 1, "c": 3, "k": 2}, "broadcast")],
    ),
    round_trip("last-axis", "float[n, 19] x, float[19] s, int8[19] z", "<axis=-1>"),
    round_trip(
        "blocked",
        "float[3, n, 2] x, float[3, k, 2] s, uint8[3, k, 2] z",
        "<block_size=4>",
        rows("n k", (8, 2), (9, 3), (2, 1), (35, 9)),
        [({"n": 9, "k": 2}, "3 blocks of 4 need as many scales and zero points, not 2")],
    ),
    round_trip("float16", "float16[n, 9] x, float16 s, int8 z"),
    Case(
        "QuantizeLinear-to-4-bits",
        """(float[n, 5] x, float[5] s) => (y) {
            q = QuantizeLinear<output_dtype=22>(x, s)  y = DequantizeLinear(q, s) }""",
        ROWS,
        values=drawn(between(0.1, 0.3)),
    ),
    specified(
        "QuantizeLinear-divides-in-the-precision-of-the-scale",
        """(float16[n] x, float16 s) => (y, z) { y = QuantizeLinear<output_dtype=5>(x, s)
            z = QuantizeLinear<output_dtype=5, precision=1>(x, s) }""",
        grid(n=[131], s=[3e-4]),
    ),
    specified(
        "QuantizeLinear-to-narrow-floats",
        """(float[n] x, float s) => (a, b, c, d) {
            a = QuantizeLinear<output_dtype=17>(x, s)  b = QuantizeLinear<output_dtype=23>(x, s)
            c = QuantizeLinear<output_dtype=17, saturate=0>(x, s)
            d = DequantizeLinear<output_dtype=10>(a, s) }""",
        grid(n=[131], s=[0.003, 0.5]),
        tolerance=0,
    ),
    Case(
        "quantised-embedding",
        """(int64[n, 2] k, int8[300, 64] Q, float[64] S, float[300, 4] WS) => (y, z) {
            table = DequantizeLinear(Q, S)  y = Gather(table, k)
            blocks = DequantizeLinear<block_size=16>(Q, WS)  z = Gather(blocks, k) }""",
        ROWS,
        [({"k": [[0, 300]]}, "out of range")],
        values=drawn(k=between(-300, 299)),
    ),
    Case(
        "DynamicQuantizeLinear",
        "(float[n, 3] x) => (y, s, z) { y, s, z = DynamicQuantizeLinear(x) }",
        [*ROWS[1:], *grid(x=[[[0, 0, 0]], [[1, 2, 7]], [[-1, -2, -7]]])],
        tolerance=0,
    ),
    Case(
        "MatMulInteger",
        "(uint8[2, n, 700] q, uint8[700, 19] W, uint8 z, uint8[19] WZ) => (y) {"
        " y = MatMulInteger(q, W, z, WZ) }",
        ROWS,
        values=drawn(),
    ),
    Case(
        "MatMulInteger-by-row",
        "(int8[n, 9] q, int8[9, n] w, int8[n] z) => (y) { y = MatMulInteger(q, w, z) }",
        ROWS,
        values=drawn(w=codes),
        reference=lambda q, w, z: [(q.astype(np.int32) - z[:, None]) @ w],
    ),
    Case(
        "QLinearMatMul",
        """(uint8[n, 20] q, float xs, uint8 z, uint8[20, 9] W, float[9] WS, uint8[9] WZ, float ys,
            uint8 YZ) => (y) { y = QLinearMatMul(q, xs, z, W, WS, WZ, ys, YZ) }""",
        grid(n=[1, 33], ys=[2]),
        values=drawn(EXACT_SCALE),
    ),
    Case(
        "ConvInteger",
        """(uint8[2, 4, n, 7] q, uint8[6, 2, 3, 3] W, uint8 z, uint8 WZ) => (y) {
            y = ConvInteger<group=2, pads=[1, 2, 1, 0], strides=[1, 2]>(q, W, z, WZ) }""",
        ROWS[1:],
        values=drawn(),
    ),
    *(
        Case(
            f"QLinearConv-in-{groups}-groups",
            f"""(uint8[1, 4, n, 7] q, float xs, uint8 z, uint8[4, {4 // groups}, 3, 3] W,
                float[4] WS, uint8 WZ, float ys, uint8 YZ, int32[4] B) => (y) {{
                y = QLinearConv<group={groups}, auto_pad="SAME_UPPER">
                    (q, xs, z, W, WS, WZ, ys, YZ, B) }}""",
            grid(n=[1, 9], ys=[2]),
            values=drawn(EXACT_SCALE, B=between(-9000, 9000)),
        )
        for groups in (1, 4)
    ),
    Case(
        "microsoft-QuantizeLinear",
        """(float[n, 3] x, float[3] s, uint16[3] z) => (y, back) {
            y = com.microsoft.QuantizeLinear<axis=1>(x, s, z)
            back = com.microsoft.DequantizeLinear<axis=1>(y, s, z) }""",
        ROWS,
        values=drawn(),
    ),
    Case(
        "MatMulIntegerToFloat",
        """(uint8[n, 20] q, uint8[20, 9] W, float xs, float[9] WS, uint8 z, uint8[9] WZ, float[9] B)
            => (y) { y = com.microsoft.MatMulIntegerToFloat(q, W, xs, WS, z, WZ, B) }""",
        ROWS,
        values=drawn(),
    ),
    Case(
        "DynamicQuantizeMatMul",
        """(float[2, n, 20] x, uint8[20, 9] W, float[9] WS, uint8[9] WZ, float[9] B) => (y) {
            y = com.microsoft.DynamicQuantizeMatMul(x, W, WS, WZ, B) }""",
        ROWS[1:],
        values=drawn(),
    ),
    n_bits(4, 64),
    n_bits(4, 41, "packed"),
    n_bits(4, 48, "float"),
    n_bits(2, 80, "packed"),
    n_bits(8, 48, "packed"),
    gathered(4, zeros=False),
    gathered(4, zeros=True),
    gathered(2, zeros=True),
    gathered(8, zeros=False),
    gathered_nibbles(ml_dtypes.int4, 0, 2),
    gathered_nibbles(ml_dtypes.uint4, 0, 0),
    gathered_nibbles(ml_dtypes.int4, 2, 0),
    # Beside group indices, ONNX Runtime ignores zero points that are packed.
    Case(
        "MatMulNBits-with-group-indices",
        """(float[n, 32] x, uint8[5, 2, 8] W, float[10] S, float[10] O, int32[32] G) => (y) {
            y = com.microsoft.MatMulNBits<K=32, N=5, bits=4, block_size=16>(x, W, S, O, G) }""",
        ROWS[1:],
        values=drawn(G=between(0, 1)),
    ),
]
