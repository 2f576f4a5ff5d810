"""The experimental operators of early exporters."""

from operators.cases.case import Case, grid, rows

CASES = [
    Case(
        "experimental-activations",
        """(float[n] x) => (a, b, c, d) {
            a = Affine<alpha=2.0, beta=0.5>(x)  b = Scale<scale=3.0>(x)
            c = ScaledTanh<alpha=2.0, beta=0.5>(x)
            d = ParametricSoftplus<alpha=2.0, beta=0.5>(x) }""",
        grid(n=[0, 19]),
        opset=8,
    ),
    Case(
        "experimental-ImageScaler-and-Crop",
        """(float[2, 2, h, 9] x) => (y, inner, sized) {
            y = ImageScaler<scale=0.5, bias=[1.0, -2.0]>(x)
            inner = Crop<border=[1, 2, 3, 0]>(y)
            sized = Crop<border=[2, 1, 0, 0], scale=[3, 5]>(x) }""",
        grid(h=[4, 7]),
        [({"h": 3}, "axis 2 has size 3, but the crop needs 4")],
        opset=7,
    ),
    Case(
        "experimental-DynamicSlice",
        """(int64[3, 5] x, int64[1] start, int64[1] end) => (y, z) {
            y = DynamicSlice(x, start, end, axes)  z = DynamicSlice(x, start, end) }""",
        rows("start end", ([1], [3]), ([-2], [99])),
        constants={"axes": [1]},
        opset=9,
    ),
]
