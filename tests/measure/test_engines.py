import os
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

import lissom
from lissom.measure.comparison import relative_error
from lissom.measure.engines import parse_peers, peer_engine

WEIGHTS = np.random.default_rng(0).standard_normal((256, 256), np.float32)


@pytest.fixture(params=["onnxruntime", "openvino"])
def peer(request: pytest.FixtureRequest) -> str:
    return request.param


@pytest.fixture
def model(tmp_path: Path) -> Path:
    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, ["n", 256]) for name in "xy")
    node = helper.make_node("MatMul", ["x", "w"], ["y"])
    graph = helper.make_graph([node], "g", [x], [y], [numpy_helper.from_array(WEIGHTS, "w")])
    path = tmp_path / "matmul.onnx"
    onnx.save(
        helper.make_model_gen_version(graph, opset_imports=[helper.make_opsetid("", 17)]), path
    )
    return path


def test_a_peer_computes_in_f32_and_leaves_no_trace(peer: str, model: Path) -> None:
    affinity = os.sched_getaffinity(0)
    outputs = peer_engine(peer, model, threads=2)({"x": WEIGHTS})
    assert relative_error(outputs, [WEIGHTS @ WEIGHTS]) < 1e-5
    assert os.sched_getaffinity(0) == affinity
    assert os.environ["ORT_DISABLE_TELEMETRY"] == "1"
    assert sys.modules["openvino_telemetry"] is None


def test_a_peers_failures_become_errors_that_name_it(peer: str, model: Path) -> None:
    with pytest.raises(lissom.Error, match=r"(Runtime|OpenVINO) cannot run"):
        peer_engine(peer, model, threads=1)({"x": np.ones((2, 3), np.float32)})
    with pytest.raises(lissom.Error, match=r"(Runtime|OpenVINO) cannot load"):
        peer_engine(peer, model.with_name("absent.onnx"), threads=1)


def test_peers_are_listed_once_in_any_case() -> None:
    assert parse_peers(" ONNXRuntime,onnxruntime,") == ["onnxruntime"]
    assert parse_peers("") == []


def test_a_missing_peer_says_how_to_get_it(monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setitem(sys.modules, "openvino", None)
    with pytest.raises(lissom.Error, match="pip install openvino"):
        parse_peers("openvino")
