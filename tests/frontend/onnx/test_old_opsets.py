"""Models of opsets before 7, and those that name no standard opset."""

import numpy as np
import onnx
import pytest

import lissom
from support.onnx_models import assert_same, engine_of, interpreter, onnx_runtime, parse

X = np.random.default_rng(0).standard_normal((3, 3, 3, 3)).astype(np.float32)
B = np.array([1, -2, 0.5], np.float32)


def run(nodes, opset=6, functions=""):
    text = f"(float[n, c, h, w] x, float[k] b) => (y) {{ {nodes} }} {functions}"
    return interpreter(parse(text, opset))({"x": X, "b": B})


@pytest.mark.parametrize("axis", range(4))
@pytest.mark.parametrize(("operator", "function"), [("Sub", np.subtract), ("Less", np.less)])
def test_broadcasting_from_an_axis(operator, function, axis):
    expected = function(X, B.reshape(3, *[1] * (3 - axis)))
    assert_same(run(f"y = {operator}<broadcast=1, axis={axis}>(x, b)"), [expected])


@pytest.mark.parametrize(
    ("nodes", "opset", "expected"),
    [
        ("y = Mul<broadcast=1, consumed_inputs=[0, 0]>(x, b)", 1, X * B),
        ("y = PRelu(x, b)", 6, np.where(X < 0, X * B[:, None, None], X)),
        ("y = Concat(x, x)", 1, np.concatenate([X, X], 1)),
        ("y = Reshape<shape=[0, -1]>(x)", 4, X.reshape(3, -1)),
        ("y = Dropout<is_test=1>(x)", 6, X),
        ("y = Upsample<height_scale=2.0, width_scale=1.0>(x)", 1, X.repeat(2, 2)),
    ],
)
def test_an_operator_that_has_changed(nodes, opset, expected):
    assert_same(run(nodes, opset), [expected])


def test_in_a_subgraph_and_a_function():
    nodes = """yes = Constant<value=bool {1}>()
        y = If(yes) <then_branch = a () => (t) { t = local.F<at=1>(x, b) },
                     else_branch = b () => (e) { e = Neg(x) }>"""
    function = """<domain: "local", opset_import: ["": 6]>
        F <at> (x, b) => (y) { y = Add<broadcast=1, axis: int = @at>(x, b) }"""
    assert_same(run(nodes, 6, function), [X + B[:, None, None]])


def test_with_external_weights(tmp_path):
    weight = np.random.default_rng(1).standard_normal((200, 100)).astype(np.float32)
    text = "(float[n, 200] x) => (y) { y = Gemm<broadcast=1>(x, w, c) }"
    model = parse(text, 6, w=weight, c=weight[0])
    onnx.save(model, path := tmp_path / "old.onnx", save_as_external_data=True)
    x = weight.T[:2].copy()
    assert_same(engine_of(lissom.compile(path))({"x": x}), [x @ weight + weight[0]])


def test_what_cannot_be_converted():
    with pytest.raises(lissom.UnsupportedError, match=r"Tile node.*from opset 1 to 7.*No Adapter"):
        run("y = Tile(x, b, b)", 1)
    with pytest.raises(lissom.CompileError, match=r"does not fit into .* from axis 4"):
        run("y = Add<broadcast=1, axis=4>(x, b)")


def test_a_classical_model_that_names_no_standard_opset():
    model = parse("(float[n] x) => (y) { s = ai.onnx.ml.Binarizer(x) y = Softmax(s) }")
    del model.opset_import[0]
    assert_same(interpreter(model)({"x": B}), onnx_runtime(model)({"x": B}))
