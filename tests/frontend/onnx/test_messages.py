"""What a model that cannot be imported is told."""

import numpy as np
import onnx
import pytest

from lissom.errors import CompileError, ExecutionError, UnsupportedError
from support.onnx_models import imported, interpreter, parse

INPUTS = "(float[2, 3] x, float[1, 2, 4, 4] image, int64[1] k, float[n] v, bool c) => (y)"


def refusal(model, error=CompileError):
    with pytest.raises(error) as caught:
        imported(model)
    assert "unexpectedly" not in str(caught.value)
    return str(caught.value)


def test_all_unsupported_operators_are_listed_before_anything_is_converted():
    model = parse("""(bool c, float[2] x) => (y) {
        broken = Add(x, undefined)
        a = com.example.Spin(x)  b = com.example.Spin(a)  f = local.F(b)
        y = If(c) <then_branch = t() => (u) { u = com.example.Twist(f) },
                   else_branch = e() => (w) { w = local.F(x) }> }
        <domain: "local", opset_import: ["": 20]>
        F (x) => (y) { y = ImageDecoder(x) }
        <domain: "local", opset_import: ["": 21]>
        Unused (x) => (y) { y = NeverCalled(x) }""")
    assert refusal(model, UnsupportedError).splitlines() == [
        "the model uses operators that are not supported:",
        "  ImageDecoder (ai.onnx, opset 20): 1 node",
        "  Spin (com.example): 2 nodes",
        "  Twist (com.example): 1 node",
    ]


def test_unsupported_modes_and_dtypes_are_listed_beside_the_operators():
    model = parse("""(float[n] x) => (y) {
        a = Gelu<approximate="fast">(x)  b = Gelu<approximate="fast">(a)  c = local.F(b)
        y = ImageDecoder(c) }
        <domain: "local", opset_import: ["": 21]>
        F (x) => (y) { y = Cast<to=15>(x) }""")
    assert [line.replace(" (ai.onnx, opset 21)", "") for line in refusal(model).split("\n  ")] == [
        "the model uses operators that are not supported:",
        "Cast: tensors of complex128 are not supported",
        "Gelu: approximate='fast' is not supported, only ['none', 'tanh'] (2 times)",
        "ImageDecoder: 1 node",
    ]


def test_an_unsupported_input_or_weight_hides_nothing_after_it():
    model = parse(
        """(complex64[n] x, bool c) => (y) { a = Concat<axis=0>(x, w)  b = Shape(a)
            fine = Cast<to=1>(b)
            y = If(c) <then_branch = t() => (u) { u = Gelu<approximate="fast">(fine) },
                       else_branch = e() => (v) { v = Cast<to=15>(fine) }> }""",
        w=np.ones(1, np.complex64),
    )
    assert refusal(model).split("\n  ")[1:] == [
        "Cast (ai.onnx, opset 21): tensors of complex128 are not supported",
        "Gelu (ai.onnx, opset 21): approximate='fast' is not supported, only ['none', 'tanh']",
        "tensors of complex64 are not supported (2 times)",
    ]


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ('a = Gelu<approximate="fast">(x)', "approximate='fast'"),
        (
            "a = com.microsoft.MultiHeadAttention<num_heads=1, unidirectional=1>(x, k, k)",
            "2 queries with 5 new keys",
        ),
        (
            """r = If(c) <then_branch = t() => (u) { u = Neg(x) },
                          else_branch = e() => (w) { w = Cast<to=1>(n) }>
               a = Gelu<approximate="fast">(r)""",
            "approximate='fast'",
        ),
        (
            """a = Loop(n, "", x) <body = b(int64 i, bool go, s) => (go, t) {
                   one = Constant<value_ints=[1]>()  axes = Reshape(i, one)
                   t = ReduceSum(s, axes) }>""",
            "changes within a loop",
        ),
    ],
)
def test_a_valid_model_is_refused_as_unsupported(nodes, message):
    inputs = "(float[1, 2, 4] x, float[1, 5, 4] k, bool c, int64 n)"
    assert message in refusal(parse(f"{inputs} => (a) {{ {nodes} }}"), UnsupportedError)


def test_the_words_of_a_message_do_not_make_it_unsupported():
    model = parse("""(float[2] x) => (y) { a = Add(x, ghost)
        b = Gelu<approximate="fast">(a)  y = Gelu<approximate="slow">(b) }""")
    model.graph.node[0].name = "not supported"
    with pytest.raises(CompileError, match="'ghost' is not defined") as caught:
        imported(model)
    assert not isinstance(caught.value, UnsupportedError)


@pytest.mark.parametrize(
    ("node", "message"),
    [
        ("Add(x)", "the number of inputs must be at least 2, not 1"),
        ("Relu(x, x)", "the number of inputs must be at most 1, not 2"),
        ('Gemm(x, "", x)', "its input 'B' is missing"),
        ("Add(x, ghost)", "the input 'ghost' is not defined"),
        ("Add(x, k)", "its input 'B' is of int64, but must match an earlier one of float32"),
        ("Sigmoid(k)", "its input 'X' cannot be of int64"),
        ("Relu<slope=1.0>(x)", "the operator has no attribute 'slope' in this opset"),
        ("Softmax<axis=1.5>(x)", "the attribute 'axis' must be of type int"),
        ("Concat(x, x)", "the attribute 'axis' is missing"),
        ("Softmax<axis=2>(x)", "f32[2, 3] has no axis 2"),
        ("Transpose<perm=[0, 0]>(x)", "the axes [0, 0] are not distinct"),
        ("Add(x, image)", "do not broadcast on axis"),
        ("MatMul(x, x)", "a matrix with 3 columns cannot be multiplied by one with 2 rows"),
        ("Cast<to=99>(x)", "99 is not an element type"),
        ("Mod<fmod=2>(k, k)", "the attribute 'fmod' must be 0 or 1, not 2"),
        ('Gelu<approximate="fast">(x)', "approximate='fast' is not supported"),
        ("MaxPool<kernel_shape=[2]>(image)", "'kernel_shape' needs 2 elements"),
        ("MaxPool<kernel_shape=[2, 2], strides=[0, 1]>(image)", "'strides' must hold sizes of at"),
        ("AveragePool<kernel_shape=[5, 1]>(image)", "size 4, but the window needs at least 5"),
        ("Conv<group=0>(image, image)", "1 output channels do not divide into 0 groups"),
        ("Constant()", "it needs exactly one value"),
        ("ReduceSum(x, k)", "'axes' must be known at compile time: fix the input 'k' with params="),
    ],
)
def test_a_bad_node_is_named_with_the_cause(node, message):
    text = refusal(parse(f"{INPUTS} {{ [culprit] y = {node} }}"))
    assert " node 'culprit': " in text
    assert message in text


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ("y = Neg(a)  a = Add(x, b)  b = Neg(a)", "cycle: Add node for 'a' depends on its own"),
        ("y = Neg(x)  y = Abs(x)", "Abs node for 'y': 'y' is defined twice"),
        ("x = Neg(v)  y = Abs(v)", "'x' is defined twice"),
        ("z = Neg(x)", "the output 'y' is not defined"),
        ("s = Shape(v)  y = Unsqueeze(x, s)", "fix the dimension 'n' with shapes="),
        ("s = Cast<to=7>(v)  y = Reshape(x, s)", "the length of 'shape' must be known"),
        (
            """y = If(c) <then_branch = t() => (u) { u = Relu<bad=1>(x) },
                          else_branch = e() => (w) { w = Neg(x) }>""",
            "If node for 'y': Relu node for 'u': the operator has no attribute 'bad'",
        ),
        (
            """y = If(c) <then_branch = t() => (u) { u = Neg(k) },
                          else_branch = e() => (w) { w = Neg(x) }>""",
            "cannot be of both int64 and float32",
        ),
    ],
)
def test_a_bad_graph(nodes, message):
    assert message in refusal(parse(f"{INPUTS} {{ {nodes} }}"))


def test_a_function_that_calls_itself():
    model = parse("""(float[2] x) => (y) { y = local.F(x) }
        <domain: "local", opset_import: ["local": 1]>
        F (x) => (y) { y = local.F(x) }""")
    assert "the function 'F' calls itself" in refusal(model)


def test_an_opset_out_of_range():
    text, newest = "(float[2] x) => (y) { y = Neg(x) }", onnx.defs.onnx_opset_version()
    assert "knows none after" in refusal(parse(text, newest + 1), UnsupportedError)
    assert "there is no opset 0" in refusal(parse(text, 0))


def test_an_initializer_with_too_few_bytes():
    model = parse("(float[2] x) => (y) { y = Add(x, w) }", w=[1.0, 2.0])
    model.graph.initializer[0].raw_data = bytes(4)
    assert "initializer 'w': the data does not fit float32[2]" in refusal(model)


def test_braces_in_a_name_survive_in_a_run_time_message():
    model = parse("(float[n] a, float[3] b) => (y) { y = Add(a, b) }")
    model.graph.node[0].name = "{0}/{add"
    with pytest.raises(ExecutionError) as caught:
        interpreter(model)({"a": np.ones(2, np.float32), "b": np.ones(3, np.float32)})
    assert str(caught.value) == "Add node '{0}/{add': sizes 2 and 3 do not broadcast on axis 0"
