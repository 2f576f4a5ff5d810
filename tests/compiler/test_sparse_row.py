"""One row after a ReLU skips the weights that its zeros meet."""

import numpy as np
import pytest

import lissom
from support.graphs import kernels_of
from support.onnx_models import assert_same, engine_of, interpreter, lowered, parse

RNG = np.random.default_rng(0)


def layer(weights, rows=1, activation="Relu"):
    text = f"""(float[{rows}, {weights.shape[1]}] x) => (y) {{
        a = {activation}(x) y = Gemm<transB = 1>(a, w, b)
    }}"""
    return parse(text, w=weights, b=RNG.standard_normal(len(weights), np.float32))


def skips_zeros(model):
    return any("sparse_row_product" in kernel for kernel in kernels_of(model))


@pytest.mark.parametrize("shape", [(4203, 251), (517, 4611)])
def test_any_share_of_zeros(shape, any_width):
    weights = RNG.standard_normal(shape, np.float32)
    weights[3, 7] = 0
    model = layer(weights)
    assert skips_zeros(model)
    ours, reference = engine_of(lissom.compile(model, any_width)), interpreter(model)
    for shift, odd in ((-9, 0), (-2, 1), (0, np.nan), (0, np.inf), (9, 1), (0, -0.0)):
        feed = {"x": RNG.standard_normal((1, shape[1]), np.float32) + np.float32(shift)}
        feed["x"][0, 7] = odd
        assert_same(ours(feed), reference(feed))
    assert_same(lowered(model, "f32")(feed), reference(feed))


def test_it_needs_one_row_a_relu_and_large_finite_weights():
    weights = RNG.standard_normal((1024, 1024), np.float32)
    assert skips_zeros(layer(weights))
    assert not skips_zeros(layer(weights, rows="n"))
    assert not skips_zeros(layer(weights, activation="Tanh"))
    assert not skips_zeros(layer(weights[:512]))
    weights[1000, 5] = np.inf
    assert not skips_zeros(layer(weights))
