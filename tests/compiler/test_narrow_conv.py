"""A convolution with few output channels multiplies each pixel by several taps at once."""

import numpy as np
import pytest

import lissom
from lissom.compiler.ops import PackedConv, PackedMatMul
from support.onnx_models import (
    assert_same,
    compilation,
    engine_of,
    interpreter,
    onnx_runtime,
    parse,
)

RNG = np.random.default_rng(0)


def convolution(attributes, weights):
    sizes = ", ".join("abc"[: weights.ndim - 2])
    text = f"(float[n, 16, {sizes}] x) => (y) {{ y = Conv<{attributes}>(x, w) }}"
    return parse(text, w=weights)


@pytest.mark.parametrize(
    ("attributes", "outputs", "taps", "columns"),
    [
        ("pads=[3, 3]", 1, (7,), 7),
        ("pads=[1, 0, 2, 5], dilations=[2, 3]", 3, (3, 2), 18),
        ("pads=[2, 2, 2, 2]", 4, (5, 5), 20),
        ("pads=[1, 1, 0, 1], strides=[2, 1]", 2, (3, 3), 6),
        ("strides=[1, 2]", 2, (3, 3), 2),
        ('auto_pad="SAME_UPPER"', 1, (2, 3, 4), 24),
    ],
)
def test_taps_become_columns(attributes, outputs, taps, columns):
    model = convolution(attributes, RNG.standard_normal((outputs, 16, *taps), np.float32))
    ops = [node.op for node in compilation(model).graph("pack").walk()]
    assert [op.columns for op in ops if isinstance(op, PackedConv | PackedMatMul)] == [columns]
    ours, theirs = engine_of(lissom.compile(model)), onnx_runtime(model)
    for batch, sizes in ((1, (3, 3, 3)), (2, (37, 21, 5))):
        feed = {"x": RNG.standard_normal((batch, 16, *sizes[: len(taps)]), np.float32)}
        assert_same(ours(feed), theirs(feed))


@pytest.mark.parametrize("bad", ["x", "w"])
def test_what_is_not_finite_reaches_the_outputs_that_read_it(bad):
    x, w = (RNG.standard_normal(shape, np.float32) for shape in ((1, 16, 9, 9), (2, 16, 1, 7)))
    {"x": x, "w": w}[bad][0, 5, 0, 2] = np.inf
    model = convolution("pads=[0, 3, 0, 3]", w)
    assert_same(engine_of(lissom.compile(model))({"x": x}), interpreter(model)({"x": x}))
