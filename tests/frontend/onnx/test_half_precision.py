"""16-bit graphs keep f32 between their nodes, as ONNX Runtime does."""

import ml_dtypes
import numpy as np
import pytest

import lissom
from support.onnx_models import assert_same, engine_of, interpreter, onnx_runtime, parse

X = np.array([[300, 1 / 3]], np.float16)
"""The square of the first overflows."""


def after_square(nodes, functions=""):
    return parse(f"(float16[1, 2] x) => (y) {{ s = Mul(x, x) {nodes} }} {functions}", 17)


@pytest.mark.parametrize(
    "nodes",
    [
        "y = Div(s, x)",
        "t = Transpose(s) y = Sqrt(t)",
        "t = Concat<axis = 0>(s, x) y = Sqrt(t)",
        "t = ReduceMean(s) y = Sqrt(t)",
        "t = Cast<to = 10>(s) y = Div(t, x)",
        "y = Cast<to = 1>(s)",
        "y = Cast<to = 7>(s)",
        "y = Identity(s)",
        "t = Clip(s) y = Sqrt(t)",
    ],
)
def test_as_in_onnx_runtime(nodes):
    model = after_square(nodes)
    expected = onnx_runtime(model)({"x": X})
    assert_same(engine_of(lissom.compile(model))({"x": X}), expected, 1e-6)


def test_a_guard_against_overflow_sees_it():
    model = parse("(float16[1, 2] x) => (y) { s = Mul(x, x) i = IsInf(s) y = Where(i, x, s) }", 20)
    expected = onnx_runtime(model)({"x": X})
    assert_same(engine_of(lissom.compile(model))({"x": X}), expected, 1e-6)


@pytest.mark.parametrize(
    ("nodes", "functions"),
    [
        ("t = Transpose(s) u = Transpose(t) v = Flatten(u) y = Sqrt(v)", ""),
        ("b = Less(x, s) t = Where(b, s, s) y = Sqrt(t)", ""),
        (
            "t = local.Same(s) y = Sqrt(t)",
            '<domain: "local", opset_import: ["": 17]> Same (a) => (b) { b = Identity(a) }',
        ),
    ],
)
def test_numbers_pass_unrounded_through_any_movement(nodes, functions):
    np.testing.assert_array_equal(interpreter(after_square(nodes, functions))({"x": X})[0], X)


def test_a_cast_that_the_model_wrote_rounds():
    model = after_square("t = Cast<to = 1>(s) u = Cast<to = 10>(t) y = Div(u, x)")
    assert engine_of(lissom.compile(model))({"x": X})[0][0, 0] == np.inf


def test_an_output_is_rounded_but_not_for_its_other_readers():
    model = parse("(float16[1, 2] x) => (s, y) { s = Mul(x, x) y = Sqrt(s) }")
    square, root = engine_of(lissom.compile(model))({"x": X})
    assert square[0, 0] == np.inf
    np.testing.assert_array_equal(root, X)


def test_bfloat16_keeps_a_small_term():
    model = parse("(bfloat16[1] a, bfloat16[1] b) => (y) { s = Add(a, b) y = Sub(s, a) }")
    a, b = np.array([[1000], [1]], ml_dtypes.bfloat16)
    assert engine_of(lissom.compile(model))({"a": a, "b": b})[0] == 1


def test_a_float16_cache_still_grows_in_place():
    text = """(float16[n, 8] past, float16[1, 8] x) => (present, y) {
        key = Tanh(x)  present = Concat<axis = 0>(past, key)  y = Mul(present, x) }"""
    assert "reserve" in lissom.compile(parse(text)).bytecode
