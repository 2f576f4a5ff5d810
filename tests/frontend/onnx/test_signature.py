"""Input shapes, `shapes=` and `params=`."""

import numpy as np
import pytest
from onnx import TensorProto, helper

from lissom.compiler.sym import Symbol
from lissom.errors import CompileError
from support.onnx_models import imported, interpreter, parse

PAIR = "(float[batch, 4] x, int32[batch, n] k) => (y, z) { y = Relu(x)  z = Abs(k) }"


def signature(model, **options):
    return {x.name: str(x.type) for x in imported(model, **options)["main"].body.params}


def with_input_shapes(*shapes):
    names = [f"x{number}" for number in range(len(shapes))]
    model = parse("() => (y) { y = Neg(x0) }")
    for name, shape in zip(names, shapes, strict=True):
        model.graph.input.append(helper.make_tensor_value_info(name, TensorProto.FLOAT, shape))
    return model


@pytest.mark.parametrize("name", ["batch", "past.0.length", "_n"])
def test_a_plain_name_is_one_symbol(name):
    first, second = imported(with_input_shapes([name], [name]))["main"].body.params
    assert first.shape == second.shape == (Symbol(name),)


@pytest.mark.parametrize("size", ["?", "None", "", None, -1, "past + 1", "?0"])
def test_anything_else_is_a_fresh_symbol_each_time(size):
    params = imported(with_input_shapes([size, size], [size]))["main"].body.params
    names = [dim.name for x in params for dim in x.shape]
    assert len(set(names)) == 3
    assert all(name.startswith("?") for name in names)


def test_declared_output_shapes_are_ignored():
    module = imported(parse("(float[n] x) => (float[7, wrong] y) { y = Neg(x) }"))
    assert str(module["main"].body.results[0].type) == "f32[n]"


def test_an_input_without_a_rank_needs_shapes():
    with pytest.raises(CompileError, match=r"'x0' has no declared rank.*shapes="):
        imported(with_input_shapes(None))
    assert signature(with_input_shapes(None), shapes={"x0": ("n", 2)}) == {"x0": "f32[n, 2]"}


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"shapes": {"x": (2, 4)}}, {"x": "f32[2, 4]", "k": "i32[2, n]"}),
        ({"shapes": {"x": ("rows", 4)}}, {"x": "f32[rows, 4]", "k": "i32[rows, n]"}),
        ({"shapes": {"x": ("a", 4), "k": ("b", 1)}}, {"x": "f32[a, 4]", "k": "i32[b, 1]"}),
        ({"params": {"k": [[1], [2], [3]]}}, {"x": "f32[3, 4]"}),
    ],
)
def test_a_shared_name_changes_in_every_input_without_a_shape_of_its_own(options, expected):
    assert signature(parse(PAIR), **options) == expected


def test_params_are_converted_and_copied():
    x = np.full((1, 4), 0.1)
    k = np.array([[-5]], np.int32)
    engine = interpreter(parse(PAIR), params={"x": x, "k": k})
    k[:] = 0
    y, z = engine({})
    np.testing.assert_array_equal(y, x.astype(np.float32), strict=True)
    assert z.tolist() == [[5]]


def test_an_initializer_listed_as_an_input_is_a_weight_that_params_can_replace():
    model = parse("(float[2] x) => (y) { y = Add(x, w) }", w=[1.0, 2.0])
    model.graph.input.append(helper.make_tensor_value_info("w", TensorProto.FLOAT, [2]))
    feed = {"x": np.zeros(2, np.float32)}
    assert interpreter(model)(feed)[0].tolist() == [1, 2]
    assert interpreter(model, params={"w": [3, 4]})(feed)[0].tolist() == [3, 4]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"shapes": {"q": (1,)}}, r"shapes names 'q', but the model's inputs are \['x', 'k'\]"),
        ({"params": {"q": 1}}, "params names 'q'"),
        ({"shapes": {"x": (1,)}}, r"shapes\['x'\]: the input has rank 2, not 1"),
        ({"shapes": {"x": (1, 5)}}, "axis 1 is fixed at 4, so it cannot be 5"),
        ({"shapes": {"x": (1, "m")}}, "axis 1 is fixed at 4, so it cannot be 'm'"),
        ({"shapes": {"x": (-3, 4)}}, "-3 is neither a size nor a plain name"),
        ({"shapes": {"x": ("n + 1", 4)}}, "neither a size nor a plain name"),
        ({"shapes": {"x": "n,4"}}, "a shape is a sequence"),
        ({"params": {"k": [1]}}, r"params\['k'\]: the input has rank 2, not 1"),
        ({"params": {"k": [[0.5]]}}, "takes int32, which would change these float64 values"),
        ({"params": {"k": [[2**31]]}}, "would change these int64 values"),
        ({"params": {"k": np.array([[2**32 - 1]], np.uint32)}}, "would change these uint32"),
        ({"params": {"k": [["one"]]}}, "must be an array, a real number"),
        ({"params": {"k": [[1], [2, 3]]}}, "not an array"),
        ({"params": {"k": np.ma.masked}}, "has masked elements"),
        ({"params": {"k": [[1]]}, "shapes": {"k": (2, 1)}}, "axis 0 is fixed at 2"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(CompileError, match=message):
        imported(parse(PAIR), **options)


@pytest.mark.parametrize(
    ("declaration", "message"),
    [
        ("complex64[2]", "tensors of complex64"),
        ("seq(seq(float[2]))", "values of sequence type within a sequence"),
    ],
)
def test_unsupported_input_types(declaration, message):
    with pytest.raises(CompileError, match=f"input 'x': {message} are not supported"):
        imported(parse(f"({declaration} x) => (y) {{ y = Identity(x) }}"))
