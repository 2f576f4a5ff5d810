"""Resize, Upsample and transposed convolution."""

import numpy as np

from operators.cases.case import Case, grid, one_of, rows

IMAGES = rows("h w", (2, 2), (5, 3), (10, 19))
NOTHING = np.zeros(0, np.float32)


def resize(name, attributes, inputs, runs=IMAGES, opset=19, **constants):
    text = f"(float[2, 3, h, w] x) => (y) {{ y = Resize<{attributes}>(x, {inputs}) }}"
    return Case(f"Resize-{name}", text, runs, constants=constants, opset=opset)


def transposed(name, weights, attributes, runs=IMAGES, groups=1, **options):
    spatial = ", ".join("dhw"[5 - len(weights) :])
    text = f"""(float[2, {weights[0]}, {spatial}] x, float{list(weights)} W,
        float[{weights[1] * groups}] B) => (y) {{
        y = ConvTranspose<group={groups}, {attributes}>(x, W, B) }}"""
    return Case(f"ConvTranspose-{name}", text, runs, **options)


CASES = [
    resize("nearest-on-ties", 'mode="nearest"', ", s", s=[1, 1, 0.5, 1.5]),
    resize(
        "by-inexact-scales",
        'nearest_mode="floor", coordinate_transformation_mode="asymmetric"',
        ", s",
        s=[1, 1, 0.6, 0.7],
    ),
    resize("rounding-as-in-opset-10", 'mode="nearest"', "s", opset=10, s=[1, 1, 0.6, 2.5]),
    resize(
        "linear-to-corners",
        'mode="linear", coordinate_transformation_mode="align_corners"',
        "none, none, s",
        opset=11,
        none=NOTHING,
        s=[2, 3, 1, 9],
    ),
    resize("cubic", 'mode="cubic", exclude_outside=1, axes=[3]', ", s", s=[2.25]),
    resize("antialiased", 'mode="linear", antialias=1', ", , s", s=[2, 3, 3, 4]),
    resize(
        "keeping-the-aspect-ratio",
        'keep_aspect_ratio_policy="not_larger", axes=[2, 3]',
        ", , s",
        rows("h w", (2, 3), (16, 4)),
        s=[8, 12],
    ),
    resize(
        "cropping",
        """mode="linear", coordinate_transformation_mode="tf_crop_and_resize",
            extrapolation_value=7.0""",
        "roi, , s",
        roi=[0, 0, 0.25, -0.25, 1, 1, 1, 0.75],
        s=[2, 3, 4, 5],
    ),
    Case(
        "Resize-by-scales-from-data",
        """(float[2, w] x, float[2] s) => (y) { y = Resize<mode="linear">(x, , s) }""",
        grid(w=[4, 9], s=[[1, 2], [1.5, 0.3]]),
        [({"w": 3, "s": [1, 0]}, "scale of axis 1 must be positive")],
    ),
    Case(
        "Resize-keeps-infinities-in-place",
        """(float[w] x) => (y) {
            y = Resize<mode="linear", coordinate_transformation_mode="asymmetric">(x, , s) }""",
        grid(w=[0, 18]),
        constants={"s": [0.5]},
        values=one_of(1, 2, np.inf, np.nan),
        reference=lambda x: [x[::2]],
    ),
    Case(
        "Upsample-between-convolutions",
        """(float[1, 3, h, w] x, float[17, 3, 1, 1] W, float[2, 17, 1, 1] V) => (y) {
            a = Conv(x, W)  b = Upsample<mode="linear", scales=[1.0, 1.0, 2.0, 3.0]>(a)
            y = Conv(b, V) }""",
        IMAGES,
        opset=7,
    ),
    transposed("doubling", (5, 7, 4, 4), "strides=[2, 2], pads=[1, 1, 1, 1]"),
    transposed(
        "uneven-phases",
        (4, 3, 3, 2),
        "strides=[2, 3], pads=[1, 0, 0, 1], output_padding=[1, 2]",
        groups=2,
    ),
    transposed(
        "dilated",
        (3, 1, 5),
        "strides=[4], dilations=[6]",
        grid(w=[1, 18]),
        groups=3,
        failures=[({"w": 0}, "axis 2 of the input is empty")],
    ),
    transposed("same", (2, 3, 3), 'strides=[2], auto_pad="SAME_UPPER"', grid(w=[1, 6])),
    transposed("to-a-shape", (2, 3, 6), "strides=[2], output_shape=[9]", grid(w=[3, 4, 5])),
    transposed("3d", (2, 3, 2, 1, 2), "strides=[2, 1, 2]", rows("d h w", (1, 1, 1), (2, 3, 5))),
]
