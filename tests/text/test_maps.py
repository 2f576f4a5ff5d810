"""Maps as inputs and outputs, and class labels."""

import numpy as np
import pytest
from onnx import TensorProto

import lissom
from text.oracle import check, one_node

ML = "ai.onnx.ml"
FLOAT, INT64, STRING = TensorProto.FLOAT, TensorProto.INT64, TensorProto.STRING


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
