"""The structure of graphs, and the IR that they become."""

import subprocess
import sys

import numpy as np
import pytest
from onnx import helper, numpy_helper

from lissom.compiler.graph.control import If, Scan
from lissom.compiler.graph.structure import Constant, ReadSize, Require
from lissom.compiler.graph.text import module_text
from lissom.compiler.ops import Broadcast, MatMul
from lissom.errors import ExecutionError
from support.onnx_models import assert_same, imported, interpreter, parse

X = {"x": np.array([1, -2], np.float32)}


def operators(model):
    nodes = imported(model)["main"].body.walk()
    return [node.op for node in nodes if not isinstance(node.op, Constant)]


def count(kind, ops):
    return sum(isinstance(op, kind) for op in ops)


def test_unsorted_nodes_and_captures_leave_the_proto_as_it_was():
    model = parse("""(bool c, float[2] x) => (y) {
        y = If(c) <then_branch = a() => (t) { t = Neg(u)  u = Abs(late) },
                   else_branch = b() => (e) { e = Identity(x) }>
        late = Add(early, x)
        early = Relu(x) }""")
    before = model.SerializeToString()
    assert interpreter(model)({"c": np.array(True), **X})[0].tolist() == [-2, -2]
    assert model.SerializeToString() == before


def test_a_subgraph_shadows_outer_names():
    model = parse("""(bool c, float[2] x) => (y) {
        v = Neg(x)
        r = If(c) <then_branch = a() => (v) { v = Abs(x) },
                   else_branch = b() => (e) <float[2] x = {7, 8}> { e = Identity(x) }>
        y = Add(r, v) }""")
    results = [interpreter(model)({"c": np.array(c), **X})[0].tolist() for c in (True, False)]
    assert results == [[0, 4], [6, 10]]


def test_a_known_condition_inlines_one_branch_and_never_looks_at_the_other():
    model = parse(
        """(float[n, 3] x) => (y) {
            shape = Shape<start=1>(x)  c = Equal(shape, three)
            y = If(c) <then_branch = a() => (t) { t = Neg(x) },
                       else_branch = b() => (e) { e = Squeeze(x, three) }> }""",
        three=[3],
    )
    assert [op.name for op in operators(model)] == ["neg"]


def test_branches_keep_the_sizes_on_which_they_agree():
    model = parse("""(bool c, float[n, m] x) => (y) {
        y = If(c) <then_branch = a() => (t) { t = Concat<axis=1>(x, x) },
                   else_branch = b() => (e) { e = Neg(x) }> }""")
    [branch] = [op for op in operators(model) if isinstance(op, If)]
    assert str(branch.results[0]) == "f32[n, `?1`]"


def test_a_function_keeps_its_own_opset_and_omitted_inputs():
    model = parse("""(float[2] x) => (y) { y = local.Bound(x) }
        <domain: "local", opset_import: ["": 11]>
        Bound (x, low) => (y) { row = Unsqueeze<axes=[0]>(x)  y = Clip(row, low) }""")
    assert interpreter(model)(X)[0].tolist() == [[1, -2]]


def test_origins_name_the_nodes_and_the_calls_that_led_to_them():
    model = parse("""(float[2] x) => (y) { [first] a = Relu(x)  [call] y = local.F(a) }
        <domain: "local", opset_import: ["": 21]>
        F (x) => (y) { y = Neg(x) }""")
    origins = {node.origins for node in imported(model)["main"].body.nodes}
    assert origins == {("first",), ("call/Neg:y",)}


def test_a_sparse_initializer_is_dense():
    model = parse("(float[2] x) => (y) { y = Add(x, w) }")
    values = numpy_helper.from_array(np.array([5], np.float32), "w")
    indices = numpy_helper.from_array(np.array([[1, 0]]))
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(values, indices, [2, 2]))
    assert interpreter(model)(X)[0].tolist() == [[1, -2], [6, -2]]


def test_an_unused_initializer_may_have_any_type():
    model = parse("(float[2] x) => (y) { y = Neg(x) }", spare=np.ones(2, np.float16))
    assert interpreter(model)(X)[0].tolist() == [-1, 2]


def test_shape_arithmetic_leaves_no_trace():
    model = parse(
        """(float[b, s, 8] x, float[1, 1, s] mask) => (y) {
            shape = Shape(x)  lead = Slice(shape, zero, two)  asked = Concat<axis=0>(lead, keep)
            is_kept = Equal(asked, keep)  target = Where(is_kept, one, asked)
            wide = Expand(mask, target)  y = MatMul(wide, x) }""",
        zero=[0],
        one=[1],
        two=[2],
        keep=[-1],
    )
    assert [type(op) for op in operators(model)] == [Broadcast, MatMul]
    assert "f32[b, s, s] = broadcast" in module_text(imported(model))


def test_a_capped_length_is_checked_once_and_does_not_spread():
    model = parse(
        """(float[n] x) => (y) {
            n = Shape(x)  used = Slice(table, zero, n)  a = Add(x, used)  y = Mul(used, a) }""",
        zero=[0],
        table=np.ones(512, np.float32),
    )
    ops = operators(model)
    assert (count(Require, ops), count(Broadcast, ops)) == (1, 0)
    assert str(imported(model)["main"].body.results[0].type) == "f32[n]"
    with pytest.raises(ExecutionError, match="n is 513, but the model allows at most 512"):
        interpreter(model)({"x": np.ones(513, np.float32)})


def test_sizes_from_data_are_read_once_and_known_ones_stay_known():
    model = parse(
        """(int64[1] k) => (y) {
            shape = Concat<axis=0>(k, four)
            a = ConstantOfShape(shape)  b = ConstantOfShape<value=float[1] {1}>(shape)
            y = Add(a, b) }""",
        four=[4],
    )
    [result] = imported(model)["main"].body.results
    assert result.shape[1] == 4
    assert result.inputs[0].shape == result.inputs[1].shape == result.shape
    assert count(ReadSize, operators(model)) == 1


def test_a_computed_size_of_zero_is_never_mistaken_for_a_copy():
    model = parse("(float[a, b] x, float[c, d] like) => (y) { s = Shape(like)  y = Reshape(x, s) }")
    feed = {"x": np.ones((3, 0), np.float32), "like": np.ones((0, 0), np.float32)}
    with pytest.raises(ExecutionError, match="would copy the 3 of axis 0"):
        interpreter(model)(feed)


def test_a_square_is_a_product():
    model = parse("(float[n] x) => (y) { y = Pow(x, two) }", two=2.0)
    assert [op.name for op in operators(model)] == ["mul"]


def lstm(layout):
    rng = np.random.default_rng(0)
    return parse(
        f"""(float[a, b, 3] x, float[c, d, 4] h) => (y, last, memory) {{
            y, last, memory = LSTM<hidden_size=4, direction="bidirectional", layout={layout}>(
                x, w, r, , , h, h) }}""",
        w=rng.standard_normal((2, 16, 3), np.float32),
        r=rng.standard_normal((2, 16, 4), np.float32),
    )


def test_each_lstm_direction_has_one_product_outside_its_scan_and_one_inside():
    nodes = imported(lstm(0))["main"].body.nodes
    bodies = [node.blocks[0] for node in nodes if isinstance(node.op, Scan)]
    assert count(MatMul, [node.op for node in nodes]) == len(bodies) == 2
    for body in bodies:
        assert count(MatMul, [node.op for node in body.nodes]) == 1
        assert body.results[0] is body.results[-1]


def test_the_batch_first_layout_only_moves_axes():
    rng = np.random.default_rng(1)
    x, h = rng.standard_normal((5, 3, 3), np.float32), rng.standard_normal((2, 3, 4), np.float32)
    y, last, memory = interpreter(lstm(0))({"x": x, "h": h})
    expected = [y.transpose(2, 0, 1, 3), last.swapaxes(0, 1), memory.swapaxes(0, 1)]
    assert_same(interpreter(lstm(1))({"x": x.swapaxes(0, 1), "h": h.swapaxes(0, 1)}), expected)


def test_a_plain_model_imports_few_converters_and_a_rare_operator_finds_its_own():
    script = """
import sys, onnx.parser
from lissom.frontend.onnx import import_model

def loads_microsoft(node):
    header = '<ir_version: 9, opset_import: ["": 18, "com.microsoft": 1]>'
    import_model(onnx.parser.parse_model(f"{header} g (float[2] x) => (y) {{ y = {node}(x) }}"))
    return "lissom.frontend.onnx.microsoft" in sys.modules

print(loads_microsoft("Relu"), loads_microsoft("com.microsoft.QuickGelu"))
"""
    output = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert output.split() == ["False", "True"]
