"""Operators that read images at positions which are data."""

import numpy as np

from operators.cases.case import Case, between, grid, one_of, rows

SIZES = {
    1: rows("b c w p", (2, 3, 5, 19), (1, 17, 1, 3), (1, 1, 4, 0)),
    2: rows(
        "b c h w o p",
        (2, 3, 5, 7, 4, 9),
        (1, 33, 2, 3, 1, 17),
        (1, 1, 1, 1, 3, 2),
        (0, 2, 2, 2, 2, 2),
    ),
    3: rows("b c d h w n o p", (2, 2, 3, 4, 5, 2, 3, 4)),
}
FAR_BOXES = ([-50.3, -40.7, 90, 70.2], [-30.1, 1, 2.2, 2], [1, 0.4, 60, 33], [-90, -9, -7, 50])


def cubic_weights(length, at, padding):
    """Keys's cubic as one weight for each pixel of an axis."""
    at = ((at.astype(np.float64) + 1) * length - 1) / 2
    taps = np.floor(at)[..., None] + np.arange(-1, 3)
    d = np.abs(taps - at[..., None])
    weights = np.where(d < 1, (1.25 * d - 2.25) * d * d + 1, -0.75 * (((d - 5) * d + 8) * d - 4))
    taps = taps.clip(0, length - 1) if padding == "border" else taps
    return (weights[..., None] * (taps[..., None] == np.arange(length))).sum(-2)


def cubic_reference(padding):
    def reference(x, at):
        result = np.broadcast_to(
            x[:, :, None], (*x.shape[:2], np.prod(at.shape[1:-1]), *x.shape[2:])
        )
        for axis in range(at.shape[-1]):
            weights = cubic_weights(result.shape[-1], at[..., axis].reshape(len(x), -1), padding)
            result = np.einsum("bcp...w,bpw->bcp...", result, weights)
        return [result.reshape(*x.shape[:2], *at.shape[1:-1]).astype(x.dtype)]

    return reference


def nearest_of_five(x, at):
    column, row = np.moveaxis(np.rint(2 * at + 2).astype(int), -1, 0)
    framed = np.pad(x, [(0, 0), (0, 0), (0, 1), (0, 1)])
    return [np.stack([image[:, i, j] for image, i, j in zip(framed, row, column, strict=True)])]


def grid_sample(mode, padding, align_corners, rank=2, **options):
    image, points = (", ".join(names[-rank:]) for names in ("dhw", "nop"))
    return Case(
        f"GridSample-{rank}d-{mode}-{padding}-{align_corners}",
        f"""(float[b, c, {image}] x, float[b, {points}, {rank}] at) => (y) {{
            y = GridSample<mode="{mode}", padding_mode="{padding}", align_corners={align_corners}>(
                x, at) }}""",
        SIZES[rank],
        values={"at": between(-4, 4) if padding == "reflection" else between(-1.5, 1.5)},
        **options,
    )


def roi_align(attributes, opset=21):
    return Case(
        f"RoiAlign-{attributes}-{opset}",
        f"""(float[b, c, 9, w] x, float[r, 4] boxes, int64[r] images) => (y) {{
            y = RoiAlign<output_height=2, output_width=3, {attributes}>(x, boxes, images) }}""",
        rows("b c w r", (2, 3, 11, 12), (2, 35, 6, 5), (2, 16, 1, 2), (2, 1, 4, 0)),
        [
            ({"b": 2, "c": 1, "w": 4, "r": 2, "images": images}, "1 boxes name")
            for images in ([0, 2], [-1, 1])
        ],
        values={"boxes": boxes, "images": between(0, 1)},
        opset=opset,
    )


def boxes(rng, shape, dtype):
    """Some are tiny, and some overhang the image. A fifth column comes first, and is the image."""
    corners = rng.uniform(-3, 10, (shape[0], 2))
    columns = [
        rng.integers(0, 2, (shape[0], 1)),
        corners,
        corners + rng.uniform(0.1, 3, corners.shape) ** 2,
    ]
    return np.hstack(columns)[:, -shape[1] :]


CASES = [
    grid_sample("linear", "zeros", 0),
    grid_sample("linear", "reflection", 0),
    grid_sample("nearest", "border", 1),
    grid_sample("bicubic", "reflection", 1, opset=16),
    grid_sample("nearest", "zeros", 0, rank=3),
    grid_sample("linear", "border", 1, rank=3),
    grid_sample("cubic", "border", 0, rank=1, reference=cubic_reference("border")),
    grid_sample("cubic", "zeros", 0, rank=3, reference=cubic_reference("zeros")),
    Case(
        "GridSample-of-integers-at-ties",
        """(int32[2, 3, 5, 5] x, float[2, 4, 9, 2] at) => (y) {
            y = GridSample<mode="nearest", align_corners=1>(x, at) }""",
        values={"at": one_of(*np.arange(-1.5, 1.6, 0.25))},
        reference=nearest_of_five,
    ),
    Case(
        "GridSample-far-outside-infinite-pixels",
        "(float[1, 2, 3, 3] x, float[1, 4, 5, 2] at) => (y) { y = GridSample(x, at) }",
        values={"x": one_of(np.inf, np.nan), "at": one_of(-np.inf, np.inf, 1e30, -3e9, 2)},
        reference=lambda x, at: [np.zeros((1, 2, 4, 5), np.float32)],
    ),
    Case(
        "AffineGrid",
        "(float[2, 2, 3] theta, int64[4] size) => (y) { y = AffineGrid(theta, size) }",
        grid(size=[[2, 3, 5, 19], [2, 1, 2, 2]]),
        [({"size": [3, 1, 2, 2]}, "'theta' has 2 on axis 0, but needs 3")],
    ),
    Case(
        "AffineGrid-3d",
        """(float[b, 3, 4] theta, float[b, 1, d, 3, w] x) => (y) {
            size = Shape(x)  y = AffineGrid<align_corners=1>(theta, size) }""",
        rows("b d w", (2, 2, 7), (1, 4, 2)),
    ),
    roi_align("spatial_scale=0.7"),
    roi_align("sampling_ratio=2", opset=10),
    roi_align('mode="max"'),
    Case(
        "RoiAlign-far-beyond-the-image",
        """(float[1, 2, 3, 4] x, float[6, 4] boxes) => (mean, peak) {
            mean = RoiAlign<output_width=2>(x, boxes, images)
            peak = RoiAlign<output_width=2, mode="max">(x, boxes, images) }""",
        [{"boxes": [*FAR_BOXES, [3, 3, 1, 1], [2, 2, 2, 2]]}],
        constants={"images": [0] * 6},
        values=between(-2, 1),
    ),
    Case(
        "RoiAlign-of-boundless-boxes",
        "(float[1, 1, 3, 3] x, float[2, 4] boxes) => (y) { y = RoiAlign(x, boxes, images) }",
        grid(boxes=[[[0, 0, 1e15, 1e15], [0, np.nan, np.inf, 2]]]),
        constants={"images": [0, 0]},
        reference=lambda x, boxes: [np.zeros((2, 1, 1, 1), np.float32)],
    ),
    Case(
        "MaxRoiPool",
        """(float[2, c, 9, w] x, float[r, 5] boxes) => (y) {
            y = MaxRoiPool<pooled_shape=[2, 4], spatial_scale=0.8>(x, boxes) }""",
        rows("c w r", (3, 11, 12), (35, 6, 5), (16, 1, 2)),
        values={"boxes": boxes},
    ),
    Case(
        "DeformConv",
        """(float[b, 12, 5, w] x, float[4, 6, 2, 3] W, float[b, 36, 3, o] offsets, float[4] B,
            float[b, 18, 3, o] mask) => (y) {
            y = DeformConv<group=2, offset_group=3, strides=[2, 1], dilations=[1, 2],
                pads=[1, 2, 0, 1]>(x, W, offsets, B, mask) }""",
        rows("b w o", (2, 6, 5), (1, 19, 18)),
        [({"b": 1, "w": 6, "o": 6}, "the offset has 6 on axis 3, but needs 5")],
    ),
    Case(
        "DeformConv-with-whole-offsets-in-1d",
        """(float[2, 3, w] x, float[5, 3, 2] kernel, float[2, 2, o] offsets) => (y) {
            y = DeformConv(x, kernel, offsets) }""",
        rows("w o", (9, 8)),
        values={"offsets": one_of(1)},
        reference=lambda x, kernel, offsets: [
            kernel[..., 0] @ x[..., 1:]
            + kernel[..., 1] @ np.pad(x[..., 2:], [(0, 0), (0, 0), (0, 1)])
        ],
    ),
]
