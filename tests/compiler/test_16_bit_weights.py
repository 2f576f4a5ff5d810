"""Weights of float16 and bfloat16 keep their size, and give the results of their f32 values."""

import ml_dtypes
import numpy as np
import pytest

import lissom
from support.onnx_models import assert_same, engine_of, lowered, onnx_runtime, parse
from support.opencl import need_opencl

each_dtype = pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])

PRODUCTS = """(float[n, 203] x, float[2, n, 130] b, float[1, 64, h, 9] image, int64[n] ids)
    => (plain, joined, batched, strided, grouped, rows) {
    a = Cast<to=1>(w1)  plain = MatMul(x, a)
    c = Cast<to=1>(w2)  both = Concat<axis=0>(c, c)  joined = Gemm<transB=1>(x, both)
    d = Cast<to=1>(w3)  batched = MatMul(b, d)
    e = Cast<to=1>(w4)  strided = Conv<strides=[2, 2], pads=[1, 1, 1, 1]>(image, e)
    f = Cast<to=1>(w5)  grouped = Conv<group=2>(image, f)
    g = Cast<to=1>(w6)  rows = Gather(g, ids)
}"""
SHAPES = [(203, 300), (250, 203), (2, 130, 190), (90, 64, 3, 3), (250, 32, 2, 3), (500, 99)]


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def products(*dtypes):
    """The weights go through each of the `dtypes`."""
    weights = {f"w{n}": normal(*shape) for n, shape in enumerate(SHAPES, 1)}
    for dtype in dtypes:
        weights = {name: x.astype(dtype) for name, x in weights.items()}
    return parse(PRODUCTS, **weights)


def check_products(dtype, target):
    model = products(dtype)
    engine, peer = engine_of(lissom.compile(model, target)), onnx_runtime(products(dtype, "f4"))
    for n in (1, 13):
        feed = {"x": normal(n, 203), "b": normal(2, n, 130), "image": normal(1, 64, n + 1, 9)}
        feed["ids"] = np.arange(n) * 7 - 1
        assert_same(engine(feed), peer(feed))
    assert_same(lowered(model, "f32")(feed), peer(feed))


def test_results_are_those_of_the_widened_weights():
    check_products(ml_dtypes.bfloat16, "host")


@pytest.mark.slow
@each_dtype
def test_every_vector_width(dtype, any_width):
    check_products(dtype, any_width)


@pytest.mark.slow
@each_dtype
def test_opencl(dtype):
    need_opencl()
    check_products(dtype, "opencl")


@each_dtype
def test_every_number_is_widened_exactly(dtype):
    weights = np.arange(1 << 16, dtype=np.uint16).view(dtype)[None]
    model = parse("(float[n, 1] x) => (y) { v = Cast<to=1>(w)  y = MatMul(x, v) }", w=weights)
    [result] = engine_of(lissom.compile(model))({"x": np.ones((1, 1), "f4")})
    np.testing.assert_array_equal(result, weights.astype("f4"))


def test_weights_of_two_dtypes_are_joined_in_f32():
    text = """(float[n, 200] x) => (y) {
        a = Cast<to=1>(v)  b = Cast<to=1>(w)  both = Concat<axis=1>(a, b)  y = MatMul(x, both) }"""
    v, w = normal(200, 201).astype("f2"), normal(200, 202).astype(ml_dtypes.bfloat16)
    feed = {"x": normal(3, 200)}
    expected = feed["x"] @ np.hstack([v.astype("f4"), w.astype("f4")])
    assert_same(engine_of(lissom.compile(parse(text, v=v, w=w)))(feed), [expected])


@pytest.mark.parametrize(
    ("dtype", "target", "bytes_per_weight"),
    [("bfloat16", "x86-64-v2", 2), ("float16", "x86-64-v3", 2), ("float16", "x86-64-v2", 3)],
)
def test_size_of_the_executable(dtype, target, bytes_per_weight):
    """Without F16C, only the table of the two keeps its float16."""
    text = "(int64[n] ids) => (y) { rows = Gather(table, ids)  y = Gemm<transB=1>(rows, table) }"
    table = normal(2048, 512).astype(dtype)
    code, _ = lissom.compile(parse(text, table=table), target).save()
    assert len(code) / (2 * table.size) == pytest.approx(bytes_per_weight, rel=0.05)
