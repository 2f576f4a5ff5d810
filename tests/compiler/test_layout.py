"""A convolutional network stays channels-last, and what must be rearranged moves in vectors."""

import re

import numpy as np
import pytest

import lissom
from lissom.compiler.graph.control import Fused
from lissom.compiler.graph.interpreter import interpret
from lissom.compiler.ops import Transpose
from lissom.frontend.tensors import indexing, reductions, shaping
from support.graphs import compiled, tensor_type, trace
from support.onnx_models import assert_same, compilation, engine_of, onnx_runtime, parse

ELEMENT_BY_ELEMENT = r"insertelement <\d+ x \w+> %|masked\.gather"


@pytest.mark.parametrize(
    "middle",
    [
        "b = Resize(a, , scales)",
        'b = Resize<mode="linear">(a, , scales)',
        "b = LRN<size=3>(a)",
        "q, s, z = DynamicQuantizeLinear(a)  b = DequantizeLinear(q, s, z)",
    ],
)
def test_only_the_ends_are_transposed(middle):
    text = f"(float[n, 4, h, w] x) => (y) {{ a = Conv(x, k)  {middle}  y = Conv(b, k) }}"
    model = parse(text, k=np.ones((4, 4, 1, 1), np.float32), scales=[1.0, 1, 2, 2])
    body = compilation(model).graph(until="layout")["main"].body
    assert sum(isinstance(node.op, Transpose) for node in body.walk()) == 2


@pytest.mark.parametrize(
    ("join", "channels", "sizes"),
    [
        ("Concat<axis=1>(up, a)", 8, [(6, 10), (2, 2)]),
        ("Add(a, up)", 4, [(6, 10), (2, 2), (1, 4), (1, 1)]),
    ],
)
def test_a_skip_connection_stays_channels_last(join, channels, sizes):
    """Its sizes are `h` and `2 * ((h + 1) // 2)`, which are only found equal at run time."""
    text = f"""(float[n, 4, h, w] x) => (y) {{
        a = Conv(x, k)  down = Conv<strides=[2, 2]>(a, k)  up = Resize(down, , scales)
        b = {join}  y = Conv(b, last) }}"""
    rng = np.random.default_rng(0)
    k, last = (rng.standard_normal((4, n, 1, 1), np.float32) for n in (4, channels))
    model = parse(text, k=k, last=last, scales=[1.0, 1, 2, 2])
    body = compilation(model).graph(until="layout")["main"].body
    assert sum(isinstance(node.op, Transpose) for node in body.walk()) == 2
    ours, theirs = engine_of(lissom.compile(model)), onnx_runtime(model)
    for size in sizes:
        feed = {"x": rng.standard_normal((2, 4, *size), np.float32)}
        assert_same(ours(feed), theirs(feed))


@pytest.mark.parametrize(("groups", "size"), [(2, 29), (3, 20), (8, 6)])
def test_a_channel_shuffle_stays_channels_last(groups, size, any_width):
    text = """(float[n, 4, 5, w] x) => (y) {
        a = Conv(x, first)  s = Shape(a)  g = Reshape(a, grouped)
        t = Transpose<perm=[0, 2, 1, 3, 4]>(g)  b = Reshape(t, s)
        c = Conv<pads=[1, 1, 1, 1]>(b, second)  y = Add(b, c) }"""
    rng, channels = np.random.default_rng(0), groups * size
    shapes = {"first": (channels, 4, 1, 1), "second": (1, channels, 3, 3)}
    weights = {key: rng.standard_normal(shape, np.float32) for key, shape in shapes.items()}
    model = parse(text, grouped=[0, groups, size, 5, -1], **weights)
    body = compilation(model).graph(until="layout")["main"].body
    moves = [node.op.axes for node in body.walk() if isinstance(node.op, Transpose)]
    assert moves == [(0, 2, 3, 1), (0, 1, 2, 4, 3), (0, 3, 1, 2)]
    feed = {"x": rng.standard_normal((2, 4, 5, 7), np.float32)}
    assert_same(engine_of(lissom.compile(model, any_width))(feed), onnx_runtime(model)(feed))


MIDDLES = {
    "a pixel shuffle": 'b = DepthToSpace<blocksize=2, mode="CRD">(a)  c = Relu(b)',
    "a pixel shuffle by blocks": "b = DepthToSpace<blocksize=2>(a)  c = Relu(b)",
    "a pixel shuffle and a skip connection": """d = Conv<strides=[2, 2]>(a, wide)
        u = DepthToSpace<blocksize=2, mode="CRD">(d)  s = Add(a, u)  c = Conv(s, narrow)""",
    "a pixel unshuffle": "b = SpaceToDepth<blocksize=2>(a)  r = Relu(b)  c = Conv(r, back)",
    "a pooled image, resized": """p = GlobalAveragePool(a)  s = Shape(a)
        r = Resize<mode="linear">(p, , , s)  j = Concat<axis=1>(a, r, r, a)  c = Conv(j, back)""",
    "a pooled image, tiled": """p = GlobalAveragePool(a)  s = Shape<start=2>(a)
        t = Concat<axis=0>(ones, s)  r = Tile(p, t)  b = Add(r, a)  c = Conv(b, narrow)""",
    "a gate for each channel and pixel": """p = GlobalAveragePool(a)  m = ReduceMax(a, one)
        g = Mul(p, m)  b = Add(g, a)  c = Conv(b, narrow)""",
}


@pytest.mark.parametrize("name", MIDDLES)
def test_a_network_stays_channels_last_through(name):
    text = (
        f"(float[n, 4, h, w] x) => (y) {{ a = Conv(x, first) {MIDDLES[name]} y = Conv(c, last) }}"
    )
    channels = {"first": (32, 4), "wide": (128, 32), "narrow": (8, 32), "back": (8, 128)}
    weights = {
        key: np.random.default_rng(pair).standard_normal((*pair, 1, 1), np.float32)
        for key, pair in (channels | {"last": (5, 8)}).items()
    }
    model = parse(text, ones=[1, 1], one=[1], **weights)
    body = compilation(model).graph(until="layout")["main"].body
    moves = [node.op.axes for node in body.walk() if isinstance(node.op, Transpose)]
    assert [axes for axes in moves if len(axes) == 4] == [(0, 2, 3, 1), (0, 3, 1, 2)]
    feed = {"x": np.random.default_rng(0).standard_normal((2, 4, 6, 10), np.float32)}
    assert_same(engine_of(lissom.compile(model))(feed), onnx_runtime(model)(feed))


@pytest.mark.parametrize(
    ("norm", "stored"),
    [
        ("b = InstanceNormalization(a, scale, scale)", 2),
        ("b = GroupNormalization<num_groups=3>(a, scale, scale)", 2),
        (
            """m = ReduceMean(a, one)  d = Sub(a, m)  q = Mul(d, d)  v = ReduceMean(q, one)
            e = Add(v, epsilon)  r = Sqrt(e)  b = Div(d, r)""",
            3,
        ),
    ],
)
def test_a_norm_between_convolutions_does_not_store_its_deviations(norm, stored):
    text = f"(float[n, 4, h, w] x) => (y) {{ a = Conv(x, first)  {norm}  y = Conv(b, last) }}"
    rng = np.random.default_rng(0)
    shapes = {"first": (12, 4, 3, 3), "last": (12, 12, 1, 1), "scale": 12}
    weights = {key: rng.standard_normal(shape, np.float32) for key, shape in shapes.items()}
    model = parse(text, one=[1], epsilon=1e-5, **weights)
    body = compilation(model, shapes={"x": (1, 4, 12, 12)}).graph(until="fuse")["main"].body
    sizes = [node.output.tensor.size for node in body.nodes if isinstance(node.op, Fused)]
    # The last kernel makes the result channels-first.
    assert sizes[:-1].count(10 * 10 * 12) == stored
    feed = {"x": rng.standard_normal((2, 4, 5, 7), np.float32)}
    assert_same(engine_of(lissom.compile(model))(feed), onnx_runtime(model)(feed))


def test_a_product_along_an_image_axis_gathers_nothing():
    """Its rows merge the channels, which are contiguous, with the other axes."""
    text = "(float[n, 4, h, 40] x) => (y) { a = Conv(x, k)  y = MatMul(a, m) }"
    rng = np.random.default_rng(0)
    k, m = (rng.standard_normal(shape, np.float32) for shape in ((24, 4, 1, 1), (40, 16)))
    model = parse(text, k=k, m=m)
    kernels = compilation(model, "x86-64-v4").kernels()
    assert not any(re.search(ELEMENT_BY_ELEMENT, kernel.text) for kernel in kernels[1:])
    feed = {"x": rng.standard_normal((2, 4, 3, 40), np.float32)}
    assert_same(engine_of(lissom.compile(model))(feed), onnx_runtime(model)(feed))


GROUP_NORMS = {
    "GroupNormalization": "b = GroupNormalization<num_groups=3>(a, scale, bias)",
    "as PyTorch exports it": """g = Reshape(a, grouped)  s = Shape(a)
        i = InstanceNormalization(g, three, three)  b = Reshape(i, s)""",
}


@pytest.mark.parametrize("name", GROUP_NORMS)
def test_a_group_norm_stays_channels_last(name):
    text = f"""(float[n, 4, h, w] x) => (y) {{
        a = Conv(x, first)  {GROUP_NORMS[name]}  y = Conv(b, last) }}"""
    rng = np.random.default_rng(0)
    shapes = {"first": (12, 4, 1, 1), "last": (5, 12, 1, 1), "scale": 12, "bias": 12, "three": 3}
    weights = {key: rng.standard_normal(shape, np.float32) for key, shape in shapes.items()}
    model = parse(text, grouped=[0, 3, -1], **weights)
    body = compilation(model).graph(until="layout")["main"].body
    assert sum(isinstance(node.op, Transpose) for node in body.walk()) == 2
    feed = {"x": rng.standard_normal((2, 4, 5, 7), np.float32)}
    assert_same(engine_of(lissom.compile(model))(feed), onnx_runtime(model)(feed))


@pytest.mark.parametrize("name", GROUP_NORMS)
def test_a_group_of_equal_values_has_no_deviation(name):
    model = parse(
        f"(float[n, 21, h] a) => (b) {{ {GROUP_NORMS[name]} }}",
        grouped=[0, 3, -1],
        **{
            key: np.ones(size, np.float32)
            for key, size in (("scale", 21), ("bias", 21), ("three", 3))
        },
    )
    levels = np.random.default_rng(0).uniform(1e3, 1e6, (20, 3, 1)).astype(np.float32)
    [result] = engine_of(lissom.compile(model))({"a": levels.repeat(7, 1).repeat(333, 2)})
    assert (result == 1).all()


SHUFFLES = {
    "a transpose": (("a", "b"), lambda x: shaping.transpose(x, [1, 0]) * 2),
    "a short last axis": ((3, "a", "b"), lambda x: shaping.transpose(x, [1, 2, 0])),
    "a short first axis": (("a", "b", 3), lambda x: shaping.transpose(x, [2, 0, 1])),
    "a last axis shorter than a vector": ((7, "a", "b"), lambda x: shaping.transpose(x, [1, 2, 0])),
    "a first axis shorter than a vector": (
        ("a", "b", 6),
        lambda x: shaping.transpose(x, [2, 0, 1]),
    ),
    "a flattened transpose": (
        ("a", "b"),
        lambda x: abs(shaping.merge_trailing(shaping.transpose(x, [1, 0]), 0)),
    ),
    "every third from the end": (("a", "b"), lambda x: indexing.slice_axis(x, 1, -1, -999, -3)),
    "short rows": (("a", "b", 2), lambda x: reductions.total(x, [2])),
}


@pytest.mark.parametrize("name", SHUFFLES)
@pytest.mark.parametrize("dtype", [np.float32, np.int8])
def test_strided_elements_move_as_whole_vectors(name, dtype, any_width):
    shape, body = SHUFFLES[name]
    module = trace(body, tensor_type(*shape, dtype=dtype))
    run = compiled(module, any_width)
    for a, b in ((1, 1), (16, 32), (37, 300), (0, 9)):
        sizes = [{"a": a, "b": b}.get(n, n) for n in shape]
        x = np.arange(np.prod(sizes)).astype(dtype).reshape(sizes)
        assert_same(run(x), interpret(module, [x]))
    [kernel] = compilation(module, any_width).kernels()
    assert not re.search(r"insertelement <\d+ x \w+> %", kernel.text)
