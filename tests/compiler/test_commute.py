"""Products move ahead of upsampling, and take over transposes of their columns."""

import numpy as np
import pytest

import lissom
from lissom.compiler.ops import Conv, MatMul, Transpose
from support.onnx_models import assert_same, compilation, engine_of, onnx_runtime, parse


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def nodes(model, kind, **options):
    body = compilation(model, **options).graph(until="commute")["main"].body
    return [node for node in body.walk() if isinstance(node.op, kind)]


def multiply_adds(model, **shapes):
    products = nodes(model, Conv | MatMul, shapes=shapes)
    return sum(node.output.tensor.size * node.inputs[0].shape[-1] for node in products)


def assert_right(model, *feeds):
    ours, theirs = engine_of(lissom.compile(model)), onnx_runtime(model)
    for feed in feeds:
        assert_same(ours(feed), theirs(feed))


def pyramid(mode, head=None):
    """Three resolutions of 48 channels, joined at the finest."""
    text = f"""(float[n, 4, h, w] x) => (y) {{
        a = Conv(x, k)  s = Shape(a)  b = Conv<strides=[2, 2]>(x, k)  c = GlobalMaxPool(a)
        u = Resize<mode="{mode}">(b, , , s)  v = Expand(c, s)
        j = Concat<axis=1>(u, a, v, a)  y = Conv(j, head, bias) }}"""
    head = normal(20, 192, 1, 1) if head is None else head
    return parse(text, k=normal(48, 4, 1, 1), head=head, bias=normal(20))


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
def test_each_resolution_is_multiplied_at_its_own_size(mode):
    model, stems = pyramid(mode), (64 + 16) * 4 * 48
    assert multiply_adds(model, x=(1, 4, 8, 8)) == stems + (16 + 64 + 1 + 64) * 48 * 20
    assert len(nodes(model, Conv | MatMul)) == 5, "also with symbolic sizes"
    assert_right(model, *({"x": normal(*x)} for x in ((2, 4, 6, 10), (1, 4, 1, 1), (1, 4, 7, 3))))


def test_an_infinity_reaches_only_the_pixels_that_are_made_from_it():
    text = """(float[1, 48, h, w] x) => (y) {
        a = Conv<group=48>(x, same)  u = Resize<mode="linear">(a, , scales)  y = Conv(u, k) }"""
    same, k = np.ones((48, 1, 1, 1), np.float32), normal(5, 48, 1, 1)
    model, x = parse(text, same=same, k=k, scales=[1.0, 1, 3, 3]), normal(1, 48, 4, 4)
    assert len(nodes(model, MatMul)) == 1
    x[0, 7, 1, 2] = np.inf
    [y] = engine_of(lissom.compile(model))({"x": x})
    reached = np.zeros((12, 12), bool)
    reached[2:7, 5:10] = True
    assert (np.isfinite(y[0]) != reached).all()
    assert (y[0][:, reached] == np.inf * k[:, 7, 0]).all()


def test_infinite_weights_keep_their_place():
    head = normal(20, 192, 1, 1)
    head[3, 5] = np.inf
    assert not nodes(pyramid("linear", head), MatMul)


@pytest.mark.parametrize(
    "rows",
    [
        "r = Gather(table, i)",
        "r = Gather(x, i)",
        "p = Gather(small, often)  q = Gather(small, others)  r = Sub(p, q)",
        "p = Gather(small, often)  q = Gather(small, others)  r = Add(p, q)",
    ],
)
def test_lookups_and_sums_that_may_cancel_keep_their_place(rows):
    inputs = "float[m, 64] x, int64[a, b] i, float[3, 64] small"
    model = parse(
        f"({inputs}) => (y) {{ {rows}  y = MatMul(r, w) }}",
        table=normal(300, 64),
        w=normal(64, 8),
        often=[0, 1, 2] * 9,
        others=[2, 0, 1] * 9,
    )
    [product] = nodes(model, MatMul)
    assert "r" in product.inputs[0].labels


def test_an_index_out_of_range_is_still_an_error():
    text = "(float[3, 64] x, int64[30] i) => (y) { r = Gather(x, i)  y = MatMul(r, w) }"
    model = parse(text, w=normal(64, 8))
    assert multiply_adds(model) == 3 * 64 * 8
    with pytest.raises(lissom.ExecutionError, match="index 3 is out of range"):
        engine_of(lissom.compile(model))({"x": normal(3, 64), "i": np.arange(30) % 4})


def shuffled(factor, results="y"):
    text = f"""(float[n, 4, h, w] x) => ({results}) {{
        a = Conv<pads=[1, 1, 1, 1]>(x, first, bias)  g = Sigmoid(a)  s = Mul(a, g)
        b = DepthToSpace<blocksize={factor}, mode="CRD">(s)  y = Conv(b, last) }}"""
    wide = 12 * factor**2
    return parse(text, first=normal(wide, 4, 3, 3), bias=normal(wide), last=normal(5, 12, 1, 1))


@pytest.mark.parametrize("factor", [2, 3])
def test_a_pixel_shuffle_moves_whole_runs_of_channels(factor):
    model = shuffled(factor)
    assert nodes(model, Transpose)[1].op.axes == (0, 1, 3, 2, 4, 5)
    assert_right(model, {"x": normal(2, 4, 5, 7)})


def test_a_product_with_another_reader_is_not_made_twice():
    model = shuffled(2, "y, g")
    assert len(nodes(model, Conv | MatMul)) == 2
    assert_right(model, {"x": normal(2, 4, 5, 7)})


@pytest.mark.parametrize("order", [(0, 3, 1, 2), (3, 0, 2, 1), (2, 3, 0, 1), (1, 0, 3, 2)])
def test_any_order_of_a_matmuls_columns_goes_to_its_weights(order):
    text = f"""(float[n, 7] x) => (y) {{
        p = MatMul(x, w)  r = Reshape(p, split)  y = Transpose<perm={list(order)}>(r) }}"""
    model = parse(text, w=normal(7, 60), split=[0, 3, 4, 5])
    assert all(node.op.axes[-1] == 3 for node in nodes(model, Transpose))
    assert_right(model, {"x": normal(6, 7)})
