"""Compares Lissom with ONNX Runtime on models that have strings or maps."""

import numpy as np
import onnx
from onnx import helper

import lissom
from support.onnx_models import assert_same, onnx_runtime

ML = "ai.onnx.ml"
STRING = onnx.TensorProto.STRING
STRINGS = (STRING, ["n"])


def strings(*items):
    return np.array(items, object)


def map_type(keys, values):
    return helper.make_map_type_proto(keys, helper.make_tensor_type_proto(values, []))


def one_node(op_type, type_, domain="", outputs=("y",), ml=4, **attributes):
    """A model of the input `x`, whose type is a `TypeProto`, or an element type and a shape."""
    if not isinstance(type_, onnx.TypeProto):
        type_ = helper.make_tensor_type_proto(*type_)
    node = helper.make_node(op_type, ["x"], [*outputs], domain=domain, **attributes)
    results = [onnx.ValueInfoProto(name=name) for name in outputs]
    graph = helper.make_graph([node], "main", [helper.make_value_info("x", type_)], results)
    opsets = {"": 21, "ai.onnx.ml": ml, "com.microsoft": 1}
    imports = [helper.make_opsetid(*entry) for entry in opsets.items()]
    return helper.make_model(graph, opset_imports=imports, ir_version=10)


def assert_equal(actual, expected, note=""):
    """Also the Python types, and the order of a dict's keys."""
    assert type(actual) is type(expected), note
    if isinstance(expected, list):
        assert len(actual) == len(expected), note
        for got, wanted in zip(actual, expected, strict=True):
            assert_equal(got, wanted, note)
    elif isinstance(expected, dict):
        assert [(type(k), k, type(x)) for k, x in actual.items()] == [
            (type(k), k, type(x)) for k, x in expected.items()
        ], note
        assert_equal(*(np.array([*x.values()]) for x in (actual, expected)), note)
    elif expected.dtype.kind in "OU":
        assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape), note
        assert actual.tolist() == expected.tolist(), note
    else:
        assert_same([actual], [expected], note=note)


def check(model, *feeds):
    """A feed that is no tuple of (name, value) pairs is the value of `x`. Gives the session."""
    session, oracle = lissom.InferenceSession(model), onnx_runtime(model)
    for feed in feeds:
        named = dict(feed) if isinstance(feed, tuple) else {"x": feed}
        assert_equal(session.run(None, named), oracle(named), f"for {named!r:.200}")
    return session
