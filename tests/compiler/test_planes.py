"""Channels-first images that stay so: depthwise convolutions, and pixels split into planes."""

import numpy as np
import pytest

import lissom
from lissom.compiler.graph.control import Fused
from lissom.compiler.loop.schedule import Unroll
from support.graphs import kernels_of, only_kernel
from support.onnx_models import assert_same, compilation, engine_of, lowered, onnx_runtime, parse

RNG = np.random.default_rng(0)


def normal(*shape):
    return RNG.standard_normal(shape, np.float32)


@pytest.mark.parametrize(
    ("attributes", "taps"),
    [
        ("pads=[1, 1, 1, 1]", (3, 3)),
        ("pads=[3, 0, 1, 2], strides=[2, 2]", (5, 3)),
        ("dilations=[2, 3], strides=[1, 5]", (2, 2)),
        ("pads=[0, 4, 0, 4]", (1, 9)),
        ("pads=[8, 0]", (9,)),
        ("pads=[1, 1, 1, 1, 1, 1]", (3, 2, 3)),
    ],
)
def test_a_depthwise_convolution_is_one_kernel_with_no_transpose(attributes, taps):
    text = f"""(float[n, 7, {", ".join("abc"[: len(taps)])}] x) => (y) {{
        c = Conv<group = 7, {attributes}>(x, w, bias) y = Relu(c)
    }}"""
    model = parse(text, w=normal(7, 1, *taps), bias=normal(7))
    [kernel] = kernels_of(model)
    assert "planar_conv" in kernel
    ours, theirs = engine_of(lissom.compile(model)), onnx_runtime(model)
    for batch, sizes in ((1, (5, 4, 3)), (3, (19, 37, 18))):
        feed = {"x": normal(batch, 7, *sizes[: len(taps)])}
        assert_same(ours(feed), theirs(feed))
    assert_same(lowered(model, "f32")(feed), theirs(feed))


@pytest.mark.parametrize("channels", [2, 3, 4])
def test_one_pass_over_the_pixels_fills_all_planes(channels):
    model = parse(f"(float[b, n, {channels}] x) => (y) {{ y = Transpose<perm = [0, 2, 1]>(x) }}")
    assert Unroll("out", "i1") in only_kernel(model).schedule.trace
    run = engine_of(lissom.compile(model))
    for length in (0, 1, 17, 4096, 9001):
        x = normal(2, length, channels)
        np.testing.assert_array_equal(run({"x": x})[0], x.swapaxes(1, 2))


@pytest.mark.parametrize(("count", "kernels"), [(3, 1), (500, 2)])
def test_a_table_is_transposed_first_only_for_many_lookups(count, kernels):
    model = parse(
        f"""(float[40, 300] x, int64[{count}, 2] at) => (y) {{
        t = Transpose(x) r = Gather(t, at) y = ReduceSum(r, axes)
    }}""",
        axes=[1],
    )
    assert len(kernels_of(model)) == kernels
    feed = {"x": normal(40, 300), "at": RNG.integers(-300, 300, (count, 2))}
    assert_same(engine_of(lissom.compile(model))(feed), onnx_runtime(model)(feed))


def test_a_grid_sample_stores_nothing_for_each_tap():
    model = parse("(float[1, 1, 11, 6] x, float[1, 9, 5, 2] z) => (y) { y = GridSample(x, z) }")
    kernels = (x for x in compilation(model).buffers().walk() if isinstance(x.op, Fused))
    assert max(y.tensor.size for x in kernels for y in x.outputs) < 4 * 9 * 5


@pytest.mark.parametrize("channels", [3, 70])
def test_a_grid_reads_zeros_outside_an_image_that_is_nan_or_empty(channels):
    model = parse(
        f"(float[1, {channels}, h, w] x, float[1, 9, 5, 2] z) => (y) {{ y = GridSample(x, z) }}"
    )
    run, grid = engine_of(lissom.compile(model)), normal(1, 9, 5, 2)
    feed = {"x": normal(1, channels, 11, 6), "z": grid}
    assert_same(run(feed), onnx_runtime(model)(feed))
    for height in (11, 0):
        [y] = run({"x": np.full((1, channels, height, 6), np.nan, np.float32), "z": grid + 50})
        np.testing.assert_array_equal(y, np.zeros((1, channels, 9, 5)))
