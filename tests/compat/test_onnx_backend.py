"""`lissom.onnx_backend`."""

import numpy as np
import pytest
from onnx import helper
from onnx.backend import base

import lissom
from support.onnx_models import assert_same, onnx_runtime, parse

SUM = "(float[n, m] x, int64[1] axes) => (float[?, ?] y) { y = ReduceSum(x, axes) }"
X = np.arange(6, dtype=np.float32).reshape(2, 3)
backend = lissom.onnx_backend


def test_inputs_and_outputs_go_by_position_or_name():
    model = parse(SUM)
    prepared, reference = backend.prepare(model, "CPU", rtol=1e-3), onnx_runtime(model)
    assert issubclass(backend.Backend, base.Backend)
    assert isinstance(prepared, base.BackendRep)
    model.Clear()
    for axis in (0, 1):
        feed = {"x": X, "axes": np.array([axis])}
        assert_same(prepared.run(list(feed.values())), reference(feed))
        assert_same([prepared.run(feed)["y"]], reference(feed))


def test_run_model_takes_a_single_array():
    assert_same(backend.run_model(parse(SUM, axes=[0]), X), [X.sum(0, keepdims=True)])


def test_run_node():
    clip = helper.make_node("Clip", ["x", "", "high"], ["y"])
    assert_same(backend.run_node(clip, [X, np.float32(2)]), [X.clip(max=2)])
    old = helper.make_node("ReduceSum", ["x"], ["y"], axes=[1], keepdims=0)
    assert_same(backend.run_node(old, [X], opset_version=11), [X.sum(1)])
    new = helper.make_node("ReduceSum", ["x", "axes"], ["y"], keepdims=0)
    assert_same(backend.run_node(new, [X, np.array([0])]), [X.sum(0)])


def test_mistakes():
    assert backend.supports_device("CPU")
    assert not backend.supports_device("CUDA")
    with pytest.raises(lissom.Error, match="'CUDA' is not supported"):
        backend.prepare(parse(SUM), "CUDA")
    with pytest.raises(lissom.InputError, match="but 1 values"):
        backend.prepare(parse(SUM)).run([X])
    with pytest.raises(lissom.InputError, match="not an ONNX tensor"):
        backend.run_node(helper.make_node("Neg", ["x"], ["y"]), [[[1], [2, 3]]])
