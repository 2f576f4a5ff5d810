"""Large tensors stay in the model's file. ONNX's own loader is the oracle."""

import os
import threading

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

from lissom.errors import CompileError
from lissom.frontend.onnx.weights import WeightReader
from lissom.frontend.onnx_source import OnnxSource
from lissom.frontend.readers import read_model
from lissom.frontend.tensors.glue import GlueBuilder
from support.onnx_models import interpreter, parse

LARGE = np.random.default_rng(0).standard_normal((130, 129), np.float32)
COUNTS = np.arange(70_000)


def adder():
    return parse("(float[1] x) => (y) { y = Add(x, w) }", w=LARGE)


def tensors(graph):
    yield from graph.initializer
    for attribute in (x for node in graph.node for x in node.attribute):
        yield from [attribute.t] * attribute.HasField("t")
        yield from tensors(attribute.g)


def test_tensors_in_any_place_and_encoding(tmp_path):
    def branch(array):
        node = helper.make_node("Constant", [], ["c"], value=numpy_helper.from_array(array))
        return helper.make_graph([node], "branch", [], [])

    model = adder()
    model.doc_string = "long, but no tensor" * 10_000
    model.graph.node.append(
        helper.make_node("If", [], [], then_branch=branch(LARGE + 1), else_branch=branch(LARGE[0]))
    )
    model.graph.initializer.extend(
        [
            helper.make_tensor("floats", TensorProto.FLOAT, LARGE.shape, LARGE + 2),
            helper.make_tensor("varints", TensorProto.INT64, COUNTS.shape, COUNTS),
            numpy_helper.from_array(COUNTS % 3 == 0, "bools"),
        ]
    )
    model.graph.initializer[0].data_location = TensorProto.DEFAULT
    onnx.save(model, tmp_path / "m.onnx")
    source = OnnxSource(tmp_path / "m.onnx")
    read = source.proto
    pairs = list(zip(tensors(read.graph), tensors(model.graph), strict=True))
    stays = [tensor.data_location == TensorProto.EXTERNAL for tensor, _ in pairs]
    assert stays == [True, True, False, True, False, True]
    for tensor, original in pairs:
        array = WeightReader(GlueBuilder(), None, source.content()).read(tensor)
        np.testing.assert_array_equal(array, numpy_helper.to_array(original), strict=True)
        assert tensor.name == original.name
        tensor.CopyFrom(original)
    assert read == model


@pytest.mark.parametrize("length", [40, 30_000, LARGE.nbytes])
def test_a_large_file_that_is_cut_short(tmp_path, length):
    (tmp_path / "m.onnx").write_bytes(adder().SerializeToString()[:length])
    with pytest.raises(CompileError, match=r"is not an ONNX model: .*cut short"):
        read_model(tmp_path / "m.onnx")


def test_a_large_tensor_with_the_wrong_length(tmp_path):
    model = adder()
    model.graph.initializer[0].dims[0] -= 1
    onnx.save(model, tmp_path / "m.onnx")
    with pytest.raises(CompileError, match="initializer 'w': the data does not fit"):
        read_model(tmp_path / "m.onnx")


def test_a_pipe_is_read_whole(tmp_path):
    os.mkfifo(path := tmp_path / "m.onnx")
    writer = threading.Thread(target=path.write_bytes, args=[adder().SerializeToString()])
    writer.start()
    [y] = interpreter(path)({"x": np.ones(1, np.float32)})
    writer.join()
    np.testing.assert_array_equal(y, LARGE + 1)
