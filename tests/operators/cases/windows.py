"""Convolution and pooling."""

from operators.cases.case import Case, between, grid, rows

IMAGES = rows("n h w", (1, 5, 5), (2, 7, 18), (1, 16, 9), (1, 23, 33))
TINY = rows("n h w", (1, 1, 1), (1, 2, 1), (0, 3, 3))
SIGNALS = grid(n=[1, 2], w=[5, 6, 7, 33])
VOLUMES = rows("n d h w", (1, 3, 3, 3), (2, 4, 5, 9))
SPATIAL = {1: "w", 2: "h, w", 3: "d, h, w"}


def conv(name, weights, attributes="", runs=IMAGES, groups=1, **options):
    image = f"float[n, {weights[1] * groups}, {SPATIAL[len(weights) - 2]}]"
    attributes = ", ".join(filter(None, [f"group={groups}", attributes]))
    return Case(
        f"Conv-{name}",
        f"""({image} x, float{list(weights)} W, float[{weights[0]}] B) => (y) {{
            y = Conv<{attributes}>(x, W, B) }}""",
        runs,
        **options,
    )


def pool(name, operator, runs=IMAGES, channels=5, rank=2, dtype="float", **options):
    text = f"({dtype}[n, {channels}, {SPATIAL[rank]}] x) => (y) {{ y = {operator}(x) }}"
    return Case(f"{operator.partition('<')[0]}-{name}", text, runs, **options)


CASES = [
    conv("3x3-padded", (17, 5, 3, 3), "pads=[1, 1, 1, 1]", IMAGES + TINY),
    conv("3x3-wide", (70, 32, 3, 3), "pads=[1, 1, 1, 1]"),
    conv(
        "unpadded",
        (4, 3, 3, 2),
        failures=[({"n": 1, "h": 2, "w": 9}, "axis 2 has size 2, but the window needs at least 3")],
    ),
    conv("pointwise", (67, 19, 1, 1), runs=IMAGES + TINY),
    conv("pointwise-strided", (8, 16, 1, 1), "strides=[2, 2]", IMAGES + TINY),
    conv("stem", (16, 3, 7, 7), "strides=[2, 2], pads=[3, 3, 3, 3]"),
    conv("lopsided", (6, 7, 2, 3), "strides=[3, 1], dilations=[1, 2], pads=[0, 3, 2, 1]"),
    conv("padded-beyond-the-window", (3, 2, 2, 2), "pads=[3, 0, 0, 4]"),
    conv("grouped", (15, 4, 3, 3), "pads=[1, 1, 1, 1]", groups=3),
    conv("grouped-by-4", (24, 4, 3, 3), "pads=[1, 1, 1, 1]", IMAGES + TINY, groups=6),
    conv("grouped-widely", (34, 3, 3, 2), "pads=[1, 1, 0, 1]", groups=2),
    conv("depthwise", (19, 1, 3, 3), "pads=[1, 1, 1, 1]", IMAGES + TINY, groups=19),
    conv("depthwise-strided", (32, 1, 5, 5), "strides=[2, 2], pads=[1, 1, 2, 2]", groups=32),
    conv("depthwise-dilated", (8, 1, 3, 3), "dilations=[2, 2], pads=[2, 2, 2, 2]", groups=8),
    conv("depthwise-with-a-multiplier", (10, 1, 3, 3), groups=5),
    conv("one-channel", (1, 1, 3, 3), "pads=[1, 1, 1, 1]"),
    conv("same-upper", (5, 3, 3, 4), 'auto_pad="SAME_UPPER", strides=[2, 3]', IMAGES + TINY),
    conv("same-lower", (5, 3, 2, 1), 'auto_pad="SAME_LOWER", strides=[1, 2]'),
    conv("1d", (9, 6, 3), "dilations=[2], strides=[2], pads=[2, 0]", SIGNALS),
    conv("3d", (5, 3, 2, 3, 3), "pads=[0, 1, 1, 1, 1, 0], strides=[1, 2, 1]", VOLUMES),
    Case(
        "Conv-with-weights-as-an-input",
        '(float[n, c, h, w] x, float[4, 3, 2, 2] k) => (y) { y = Conv<auto_pad="VALID">(x, k) }',
        [{**image, "c": 3} for image in IMAGES],
        [({"n": 1, "c": 2, "h": 4, "w": 4}, "2 channels, but the weights are for 3")],
        opset=7,
    ),
    Case(
        "residual-block",
        """(float[n, 8, 10, 10] x, float[12, 8, 3, 3] W, float[8, 12, 1, 1] V,
            float[12] G, float[12] B, float[12] M, float[12] S, float[5, 8] HEAD) => (y, logits) {
            a = Conv<pads=[1, 1, 1, 1]>(x, W)  b = BatchNormalization(a, G, B, M, S)  c = Relu(b)
            d = Conv(c, V)  e = Add(d, x)  y = Relu(e)
            mean = GlobalAveragePool(y)  flat = Flatten(mean)
            logits = Gemm<transB=1>(flat, HEAD) }""",
        grid(n=[1, 3]),
        values={"S": between(0.5, 2)},
    ),
    Case(
        "inverted-bottleneck",
        """(float[n, 6, h, w] x, float[36, 6, 1, 1] U, float[36, 1, 3, 3] D, float[7, 36, 1, 1] V)
            => (y) {
            a = Conv(x, U)  b = Clip(a, zero, six)  padded = Pad(b, pads)
            c = Conv<group=36, strides=[2, 2]>(padded, D)  d = Clip(c, zero, six)
            y = Conv(d, V) }""",
        IMAGES,
        constants={"zero": 0.0, "six": 6.0, "pads": [0, 0, 0, 0, 0, 0, 1, 1]},
    ),
    pool(
        "padded",
        "MaxPool<kernel_shape=[3, 3], strides=[2, 2], pads=[1, 1, 1, 1]>",
        IMAGES + TINY,
        channels=19,
        values=between(-9, -1),
    ),
    pool("ceil", "MaxPool<kernel_shape=[2, 3], strides=[2, 3], pads=[1, 0, 1, 0], ceil_mode=1>"),
    pool(
        "of-one-channel",
        "MaxPool<kernel_shape=[3, 2], strides=[1, 2], dilations=[2, 1], pads=[2, 1, 2, 1]>",
        channels=1,
    ),
    pool("dilated", "MaxPool<kernel_shape=[2], dilations=[3]>", SIGNALS, rank=1),
    pool("same", 'MaxPool<kernel_shape=[3, 2], strides=[2, 2], auto_pad="SAME_LOWER">'),
    pool("of-bytes", "MaxPool<kernel_shape=[2, 2], pads=[1, 1, 0, 0]>", dtype="int8"),
    pool("plain", "AveragePool<kernel_shape=[2, 2], strides=[2, 2]>", channels=16, opset=7),
    pool("padded", "AveragePool<kernel_shape=[3, 3], pads=[1, 2, 1, 0]>"),
    pool(
        "ceil-counting-padding",
        """AveragePool<kernel_shape=[3, 4], strides=[2, 3], pads=[1, 1, 1, 1], ceil_mode=1,
            count_include_pad=1>""",
    ),
    pool("same", 'AveragePool<kernel_shape=[3, 3], strides=[2, 2], auto_pad="SAME_UPPER">'),
    pool("3d", "AveragePool<kernel_shape=[2, 2, 3], strides=[1, 2, 2]>", VOLUMES, rank=3),
    pool("2d", "GlobalAveragePool", channels=19),
    pool("1d", "GlobalMaxPool", SIGNALS, rank=1),
]
