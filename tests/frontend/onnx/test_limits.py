"""The limits on nesting."""

import numpy as np
import onnx
import pytest
from onnx import helper

import lissom
from lissom.frontend.onnx.limits import MAX_LOOP_NESTING, MAX_NESTING
from support.onnx_models import assert_same, interpreter, parse

X = np.array([1, -2], np.float32)
HEADER = '<domain: "local", opset_import: ["": 21, "local": 1]>'


def nested_ifs(depth):
    """Built in place, since protobuf refuses to parse or copy a deep message."""
    model = parse("(bool c, float[2] x) => (y0) { }")
    graph = model.graph
    for level in range(depth):
        node = graph.node.add(op_type="If", input=["c"], output=[f"y{level}"])
        other = onnx.parser.parse_graph("b() => (e) { e = Abs(x) }")
        node.attribute.append(helper.make_attribute("else_branch", other))
        graph = node.attribute.add(name="then_branch", type=onnx.AttributeProto.GRAPH).g
        graph.output.add(name=f"y{level + 1}")
    graph.node.add(op_type="Neg", input=["x"], output=[f"y{depth}"])
    return model


def nested_loops(depth):
    nodes = f"y{depth} = Add(x{depth}, x0)"
    for n in reversed(range(depth)):
        nodes = f"""y{n} = Loop(trips, , x{n}) <body = b(int64 i, bool c, float[2] x{n + 1})
            => (c, y{n + 1}) {{ {nodes} }}>"""
    return parse(f"(int64 trips, float[2] x0) => (y0) {{ {nodes} }}")


def chain(depth, body="y = local.F{next}(x)"):
    functions = [
        f"{HEADER} F{n} (x) => (y) {{ {body.format(next=n + 1)} }}" for n in range(1, depth)
    ]
    last = f"{HEADER} F{depth} (x) => (y) {{ y = Neg(x) }}"
    return parse("\n".join(["(float[2] x) => (y) { y = local.F1(x) }", *functions, last]))


def test_a_model_at_each_limit_runs():
    session = lissom.InferenceSession(nested_ifs(MAX_NESTING).SerializeToString())
    assert_same(session.run(None, {"c": True, "x": X}), [-X])
    assert_same(interpreter(chain(MAX_NESTING))({"x": X}), [-X])
    session = lissom.InferenceSession(nested_loops(MAX_LOOP_NESTING))
    assert_same(session.run(None, {"trips": 2, "x0": X}), [X * (1 + 2**MAX_LOOP_NESTING)])


@pytest.mark.parametrize("load", [lissom.compile, lissom.InferenceSession])
@pytest.mark.parametrize(
    ("build", "depth", "message"),
    [
        (nested_ifs, MAX_NESTING + 1, "nested more than 24 deep"),
        (nested_ifs, 2000, "nested more than 24 deep"),
        (chain, MAX_NESTING + 1, "nested more than 24 deep"),
        (chain, 2000, "nested more than 24 deep"),
        (nested_loops, MAX_LOOP_NESTING + 1, "loops are nested more than 6 deep"),
    ],
)
def test_a_deeper_one_is_refused(load, build, depth, message):
    with pytest.raises(lissom.CompileError, match=message):
        load(build(depth))


def test_a_file_that_is_too_deep_for_protobuf():
    with pytest.raises(lissom.CompileError, match="nested too deeply"):
        lissom.InferenceSession(nested_ifs(60).SerializeToString())


def test_calls_that_multiply():
    model = chain(MAX_NESTING, "a = local.F{next}(x)  y = local.F{next}(a)")
    with pytest.raises(lissom.CompileError, match="over 1,000,000 nodes"):
        lissom.compile(model)


def test_functions_that_call_each_other_from_a_branch():
    model = parse(f"""(bool c, float[2] x) => (y) {{ y = local.F(c, x) }}
        {HEADER} F (c, x) => (y) {{ y = local.G(c, x) }}
        {HEADER} G (c, x) => (y) {{ y = If(c) <
            then_branch = a() => (t) {{ t = local.F(c, x) }},
            else_branch = b() => (e) {{ e = Neg(x) }}> }}""")
    with pytest.raises(lissom.CompileError, match="the function 'F' calls itself"):
        lissom.compile(model)
