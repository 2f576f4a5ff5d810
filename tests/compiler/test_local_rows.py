"""With small weights, each task of a product computes the rows that it reads."""

import numpy as np
import pytest

import lissom
from support.onnx_models import assert_same, compilation, engine_of, onnx_runtime, parse

RNG = np.random.default_rng(0)


def normal(*shape):
    return RNG.standard_normal(shape, np.float32)


def workspaces(model, target):
    return [
        x for kernel in compilation(model, target).kernels() for x in kernel.procedure.workspaces
    ]


def test_a_gated_operand_is_not_stored_whole(any_width):
    text = "(float[n, h, 24] x, float[n, 1, 24] g) => (y) { a = Mul(x, g)  y = MatMul(a, w) }"
    model = parse(text, w=normal(24, 40))
    assert not workspaces(model, any_width)
    ours, theirs = engine_of(lissom.compile(model, any_width)), onnx_runtime(model)
    for n, h in ((1, 1), (3, 7), (2, 301), (2, 0)):
        feed = {"x": normal(n, h, 24), "g": normal(n, 1, 24)}
        assert_same(ours(feed), theirs(feed))


@pytest.mark.parametrize(
    "window", ["pads=[3, 3]", "pads=[30, 0], dilations=[5]", "pads=[2, 5], strides=[3]"]
)
def test_a_signal_is_padded_in_parts(window, any_width):
    text = f"(float[n, 8, t] x) => (y) {{ a = Exp(x)  y = Conv<{window}>(a, w) }}"
    model = parse(text, w=normal(20, 8, 7))
    assert not workspaces(model, any_width)
    ours, theirs = engine_of(lissom.compile(model, any_width)), onnx_runtime(model)
    for n, t in ((1, 1), (3, 9), (2, 257), (1, 1900)):
        feed = {"x": normal(n, 8, t)}
        assert_same(ours(feed), theirs(feed))


def test_large_weights_share_one_copy_of_the_rows():
    """Their tasks each take some of the columns, so each would repeat the copy."""
    text = "(float[n, 64] x) => (y) { a = Exp(x)  y = MatMul(a, w) }"
    assert workspaces(parse(text, w=normal(64, 4096)), "x86-64-v3")
