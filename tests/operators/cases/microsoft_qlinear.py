"""What ONNX Runtime's quantiser writes, with scales that keep every result clear of a tie."""

import numpy as np

from operators.cases.case import Case, between, grid
from operators.cases.quantization import ROWS, codes

SCALES = {"s": 0.021347, "t": 0.017093, "ys": 0.043711, "fine": 1 / 256}


def case(name, text, runs=ROWS, failures=(), dtype="uint8", **values):
    """`byte` is the dtype of the codes, and z, w and yz are zero points."""
    middle = 128 if dtype == "uint8" else 0
    zeros = {"z": middle - 9, "w": middle + 20, "yz": middle - 31, "low": middle - 128}
    return Case(
        f"{name}-of-{dtype}",
        text.replace("byte", dtype).replace("= Q", "= com.microsoft.Q"),
        runs,
        failures,
        constants=SCALES | {key: np.array(value, dtype) for key, value in zeros.items()},
        values=dict.fromkeys(["a", "b", "W", "E", "P", "G", "H"], codes) | values,
    )


def unary(name, call, shape="n, 3, 5", runs=ROWS[1:3], **options):
    return case(name, f"(byte[{shape}] a) => (y) {{ y = {call} }}", runs, **options)


CASES = [
    *(
        case(
            name,
            f"(byte[n, 5] a, byte[5] b) => (y) {{ y = {name}(a, s, z, b, t, w, ys, yz) }}",
            dtype=dtype,
        )
        for name in ("QLinearAdd", "QLinearMul")
        for dtype in ("uint8", "int8")
    ),
    case(
        "QLinearWhere",
        """(bool[n, 1] c, byte[n, 5] a, byte[5] b) => (y) {
            y = QLinearWhere(c, a, s, z, b, t, w, ys, yz) }""",
    ),
    case(
        "QLinearConcat",
        """(byte[2, n] a, byte[2, 3] b) => (y) {
            y = QLinearConcat<axis=-1>(t, w, a, s, z, b, t, w) }""",
    ),
    unary("QLinearSigmoid", "QLinearSigmoid(a, s, z, fine, low)", dtype="int8"),
    # ONNX Runtime aborts on this, though its schema allows it.
    Case(
        "QLinearLeakyRelu-without-zero-points",
        "(int8[9] a) => (y) { y = com.microsoft.QLinearLeakyRelu<alpha=2.0>(a, s, , t) }",
        constants={"s": 0.75, "t": 0.25},
        reference=lambda a: [np.where(a < 0, 6 * a, 3 * a)],
    ),
    unary("QLinearLeakyRelu", "QLinearLeakyRelu<alpha=0.2>(a, s, z, t, yz)"),
    *(
        unary(f"QLinearSoftmax-{name}", f"QLinearSoftmax<{attributes}>(a, s, z, fine, low)")
        for name, attributes in {
            "old": "opset=11, axis=1",
            "old-default": "opset=11",
            "new": "opset=13, axis=1",
            "new-default": "opset=13",
        }.items()
    ),
    *(
        unary(
            f"{name}-channels-{'last' if last else 'first'}",
            f"{name}<channels_last={last}{window}>(a, s, z, t, yz)",
            "2, n, 5, 4",
            grid(n=[3, 8]),
        )
        for name, window in {
            "QLinearGlobalAveragePool": "",
            "QLinearAveragePool": ", kernel_shape=[3, 2], strides=[2, 1], pads=[1, 0, 1, 1]",
        }.items()
        for last in (0, 1)
    ),
    *(
        unary(
            f"QLinearAveragePool-rounding-up-{name}",
            f"""QLinearAveragePool<ceil_mode=1, kernel_shape=[3, 2], strides=[2, 2], {attributes}>
                (a, s, z, t, yz)""",
            "2, 3, n, 5",
            grid(n=[4, 7]),
        )
        for name, attributes in {
            "with-padding": "count_include_pad=1, pads=[1, 0, 1, 0]",
            "valid": 'auto_pad="VALID"',
        }.items()
    ),
    case(
        "QGemm-with-a-scale-or-a-zero-point",
        """(byte[n, 6] a, byte[6, 4] W) => (real, y) {
            real = QGemm(a, s, z, W, t, w, , ys)
            y = QGemm(a, s, z, W, t, w, , , yz) }""",
        ROWS[1:3],
    ),
    case(
        "QGemm",
        """(byte[n, 6] a, byte[4, 6] W, float[4] S, byte[4] Z, int32[4] C) => (y, real) {
            y = QGemm<transB=1, alpha=0.5>(a, s, z, W, S, Z, C, ys, yz)
            real = QGemm<transA=1>(a, s, z, a, t, w) }""",
        ROWS[1:],
        S=between(0.01, 0.02),
        Z=between(100, 150),
        C=between(-900, 900),
    ),
    case(
        "QAttention",
        """(byte[2, n, 8] a, byte[8, 24] W, float[24] B, float[24] S, int32[2] mask,
            float[2, 2, 2, p, 4] past) => (y, present) {
            y, present = QAttention<num_heads=2, unidirectional=1>
                (a, W, B, s, S, mask, z, w, past) }""",
        grid(n=[3], p=[0, 2], mask=[[3, 2]]),
        S=between(0.001, 0.003),
    ),
    Case(
        "DynamicQuantizeLSTM",
        """(float[t, 2, 5] x, uint8[2, 5, 12] W, uint8[2, 3, 12] R, float[2, 24] B, float[2, 12] S,
            uint8[2, 12] Z, float[2] T, uint8[2] U) => (y, h, c) {
            y, h, c = com.microsoft.DynamicQuantizeLSTM<hidden_size=3, direction="bidirectional">
                (x, W, R, B, , , , , S, Z, T, U) }""",
        grid(t=[1, 4]),
        values={"W": codes, "R": codes, "Z": between(120, 120), "U": between(100, 150)}
        | dict.fromkeys("ST", between(0.002, 0.006)),
        # ONNX Runtime also rounds the activations to 8 bits.
        tolerance=0.03,
    ),
    case(
        "QEmbedLayerNormalization",
        """(int32[2, n] ids, int32[2, n] mask, byte[9, 8] E, byte[7, 8] P, byte[8] G, byte[8] H)
            => (y, lengths, plain, none) {
            y, lengths = QEmbedLayerNormalization
                (ids, mask, E, P, P, G, H, mask, s, t, ys, t, s, z, w, yz, z, w)
            plain, none = QEmbedLayerNormalization
                (ids, , E, P, , G, H, , s, t, , t, s, z, w, , z, w) }""",
        ROWS[1:3],
        ids=between(0, 8),
        mask=between(0, 1),
    ),
]
