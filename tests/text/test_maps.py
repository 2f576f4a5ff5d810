"""Maps as inputs and outputs, and class labels."""

import numpy as np
import pytest
from onnx import TensorProto, helper

import lissom
from support.onnx_models import parse
from text.oracle import ML, STRING, check, map_type, one_node

FLOAT, INT64 = TensorProto.FLOAT, TensorProto.INT64


def matrix(*shape):
    return np.random.default_rng(0).standard_normal(shape, np.float32)


@pytest.mark.parametrize(
    "labels",
    [
        {"classlabels_int64s": [5, -1, 2]},
        {"classlabels_strings": ["b", "é", "", "b", "B"]},
        {"classlabels_int64s": range(40)},
    ],
)
def test_zip_map(labels):
    [size] = map(len, labels.values())
    model = one_node("ZipMap", (FLOAT, None), ML, **labels)
    session = check(model, matrix(size), matrix(1, size), matrix(7, size), matrix(0, size))
    with pytest.raises(lissom.Error, match=f"2 columns for {size} labels"):
        session.run(None, {"x": matrix(3, 2)})


def test_a_classifier_gives_string_labels():
    model = one_node(
        "LinearClassifier",
        (FLOAT, ["n", 4]),
        ML,
        ["label", "scores"],
        coefficients=matrix(12).tolist(),
        intercepts=[0.0] * 3,
        classlabels_strings=["süß", "", "sauer"],
    )
    check(model, matrix(1, 4), matrix(30, 4))


WEIGHTS = {"a": 1.5, "new": 2.0, "süß": np.float32(-3), "": 4}
SPARSE = {3: 1.5, 1: -2.7, 9: 1e10}


@pytest.mark.parametrize(
    ("keys", "vocabulary", "feeds"),
    [
        (STRING, {"string_vocabulary": ["süß", "b", "a"]}, [WEIGHTS, {"z": 1.0}]),
        (STRING, {"string_vocabulary": ["a", "", "a"]}, [WEIGHTS]),
        (INT64, {"int64_vocabulary": [9, 2**40, 3]}, [SPARSE]),
    ],
)
def test_dict_vectorizer(keys, vocabulary, feeds):
    session = check(one_node("DictVectorizer", map_type(keys, FLOAT), ML, **vocabulary), *feeds)
    assert session.run(None, {"x": {}})[0].tolist() == [[0, 0, 0]]


@pytest.mark.parametrize("form", [{}, {"map_form": "SPARSE", "max_map": 5}])
@pytest.mark.parametrize("target", ["TO_FLOAT", "TO_STRING", "TO_INT64"])
def test_cast_map(form, target):
    session = check(one_node("CastMap", map_type(INT64, FLOAT), ML, cast_to=target, **form), SPARSE)
    if form:
        with pytest.raises(lissom.ExecutionError, match="index -3 is out of range"):
            session.run(None, {"x": {-3: 1.0}})


def test_maps_of_strings():
    """ONNX Runtime's Python interface cannot feed these."""
    type_, feed = map_type(INT64, STRING), {"x": {3: "1.5", 1: "-2"}}
    for op_type, attributes, expected in [
        ("DictVectorizer", {"int64_vocabulary": [3, 2, 1]}, ["1.5", "", "-2"]),
        ("CastMap", {}, [-2, 1.5]),
        ("CastMap", {"cast_to": "TO_INT64"}, [-2, 1]),
    ]:
        [row] = lissom.InferenceSession(one_node(op_type, type_, ML, **attributes)).run(None, feed)
        assert row.tolist() == [expected]


def passing_through(type_):
    model = one_node("Identity", type_)
    del model.graph.node[:]
    model.graph.output[0].CopyFrom(model.graph.input[0])
    return model


def test_maps_pass_through():
    check(passing_through(map_type(STRING, FLOAT)), WEIGHTS)
    model = passing_through(helper.make_sequence_type_proto(map_type(INT64, STRING)))
    session, maps = lissom.InferenceSession(model), [{1: "a", 2: "b"}, {}, {1: "c"}]
    assert session.get_inputs()[0].type == "seq(map(int64,tensor(string)))"
    assert session.run(None, {"x": maps}) == [maps]


@pytest.mark.parametrize(
    ("value", "message"),
    [
        ([WEIGHTS], "must be a dict"),
        (SPARSE, "has the key 3, but its keys must be string"),
        ({"a": "text"}, "must be an array, a real number"),
        ({"a": [1.0]}, "has a value that is no single number"),
    ],
)
def test_a_wrong_map_is_refused(value, message):
    session = lissom.InferenceSession(passing_through(map_type(STRING, FLOAT)))
    with pytest.raises(lissom.InputError, match=f"input 'x' {message}"):
        session.run(None, {"x": value})


def test_no_operator_takes_maps_for_a_tensor():
    model = parse("""(float[n, 2] x) => (y) {
        maps = ai.onnx.ml.ZipMap<classlabels_int64s=[0, 1]>(x)  y = Relu(maps) }""")
    with pytest.raises(lissom.CompileError, match=r"cannot be a seq\(map\(int64,tensor\(float"):
        lissom.compile(model)
