"""Products of integers and of low precisions, with inputs that find saturation and wrong zeros."""

import itertools

import numpy as np

from support.onnx_models import parse

BYTES = ("uint8", "int8")


def edges(rng, shape, dtype):
    """Whole rows and columns at the limits, where sums of pairs overflow 16 bits."""
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    array = rng.choice(np.array([low, low + 1, 0, 1, high - 1, high], dtype), shape)
    if array.ndim > 1 and array.size:
        array[..., 0, :], array[..., -1, :], array[..., 0], array[..., -1] = high, low, high, low
    return array


def integer_matmuls():
    """One output for each pair of dtypes, and one whose sums wrap around."""
    rng, inputs, nodes, constants = np.random.default_rng(0), [], [], {}
    for left, right in itertools.product(BYTES, BYTES):
        name = f"{left}_{right}"
        constants |= {
            f"w_{name}": edges(rng, (203, 70), right),
            f"q_{name}": edges(rng, (70,), right),
        }
        nodes.append(f"{name} = MatMulInteger(x_{left}, w_{name}, p_{left}, q_{name})")
    for dtype in BYTES:
        inputs += [f"{dtype}[n, 203] x_{dtype}", f"{dtype} p_{dtype}"]
    inputs += ["uint8[2, n, k] a", "int8[2, k, m] b", "uint8[n, 70000] long_rows"]
    nodes += ["given = MatMulInteger(a, b)", "wrapped = MatMulInteger(long_rows, long_columns)"]
    constants["long_columns"] = np.tile(np.int8([127, -128, 5]), (70000, 1))
    outputs = ", ".join(node.split()[0] for node in nodes)
    model = parse(f"({', '.join(inputs)}) => ({outputs}) {{ {'  '.join(nodes)} }}", **constants)

    def feed(n, k, m, end):
        arrays = {f"x_{dtype}": edges(rng, (n, 203), dtype) for dtype in BYTES}
        arrays |= {f"p_{x}": np.array(getattr(np.iinfo(x), end), x) for x in BYTES}
        arrays |= {"a": edges(rng, (2, n, k), "uint8"), "b": edges(rng, (2, k, m), "int8")}
        return arrays | {"long_rows": np.full((n, 70000), 255, np.uint8)}

    return model, [feed(1, 1, 1, "min"), feed(13, 67, 35, "max"), feed(2, 0, 17, "max")]


def integer_convolutions():
    text = """(uint8[1, 6, h, w] x, uint8 p, int8[1, 6, h, w] s) => (plain, grouped, pointwise) {
        plain = ConvInteger<pads=[1, 2, 1, 0]>(x, w1, p, q1)
        grouped = ConvInteger<group=2, strides=[2, 1], dilations=[1, 2], pads=[2, 2, 2, 2]>
            (s, w2, least, q2)
        pointwise = ConvInteger(x, w3, p)
    }"""
    rng = np.random.default_rng(0)
    filters = {
        "w1": edges(rng, (21, 6, 3, 3), "uint8"),
        "w2": edges(rng, (38, 3, 2, 3), "int8"),
        "w3": edges(rng, (17, 6, 1, 1), "int8"),
    }
    model = parse(text, q1=np.uint8(255), q2=np.int8(127), least=np.int8(-128), **filters)
    feeds = [
        {"x": edges(rng, shape, "uint8"), "p": np.uint8(p), "s": edges(rng, shape, "int8")}
        for shape, p in (((1, 6, 1, 1), 0), ((1, 6, 9, 14), 255), ((1, 6, 5, 4), 77))
    ]
    return model, feeds


INTEGER_PRODUCTS = (integer_matmuls, integer_convolutions)


def float_products():
    """Each output is one product, so a last bit that differs cannot change a later rounding."""
    text = """(float[n, 75] x, float[1, 32, n, 5] image, float[1, 3, n, 5] colours,
            float[2, n, k] a, float[2, k, 19] b) => (rows, deep, shallow, given) {
        rows = MatMul(x, w1)
        deep = Conv<pads=[1, 1, 1, 1]>(image, w2)
        shallow = Conv<pads=[1, 1, 1, 1], strides=[2, 2]>(colours, w3)
        given = MatMul(a, b)
    }"""
    rng = np.random.default_rng(0)

    def normal(**shapes):
        return {name: rng.standard_normal(shape, np.float32) for name, shape in shapes.items()}

    feeds = [
        normal(x=(n, 75), image=(1, 32, n, 5), colours=(1, 3, n, 5), a=(2, n, k), b=(2, k, 19))
        for n, k in ((1, 1), (15, 33))
    ]
    return parse(text, **normal(w1=(75, 83), w2=(21, 32, 3, 3), w3=(18, 3, 3, 3))), feeds
