"""Sequences, optionals and tensors of several ranks, as a model's inputs and outputs."""

import numpy as np
import onnxruntime
import pytest
from onnx import helper

import lissom
from lissom.compiler.graph.text import module_text
from support.onnx_models import assert_same, imported, onnx_runtime, parse

A, B, M = np.ones(2, np.float32), np.arange(3, dtype=np.float32), np.eye(2, dtype=np.float32)
APPEND = "(seq(float[n]) s, float[n] x) => (seq(float[]) y) { y = SequenceInsert(s, x) }"
ECHO = """(optional(float[2]) o, optional(seq(float[n])) s)
    => (optional(float[2]) p, optional(seq(float[n])) t) { p = Identity(o)  t = Identity(s) }"""


def machine(model, **options):
    imported(model, **options)
    return lissom.VirtualMachine(lissom.compile(model, **options))


def arrays(tensors):
    return [x.numpy() for x in tensors]


def test_a_sequence_is_a_list_of_tensors_of_any_sizes(tmp_path):
    lissom.save(lissom.compile(parse(APPEND)), tmp_path / "m.lsm")
    vm = lissom.VirtualMachine(lissom.load(tmp_path / "m.lsm"))
    for given in ([], [A, B], [np.full(n % 5, n, np.float32) for n in range(3000)]):
        assert_same(arrays(vm.run(given, B)), [*given, B])
    with pytest.raises(lissom.InputError, match=r"input 's'\[1\] has rank 2"):
        vm.run([A, M], B)
    with pytest.raises(lissom.InputError, match=r"must be list\[float32\[\?\]\], not ndarray"):
        vm.run(A, B)


def test_an_empty_optional_is_none():
    vm = machine(parse(ECHO))
    assert vm.run(None, None) == (None, None)
    p, t = vm.run(A, [A, B])
    assert_same(arrays([p, *t]), [A, A, B])
    assert vm.run(None, []) == (None, [])


def test_the_text_form_keeps_the_layouts(tmp_path):
    (tmp_path / "m.lir").write_text(module_text(imported(parse(ECHO))))
    p, t = lissom.VirtualMachine(lissom.compile(tmp_path / "m.lir")).run(None, [B])
    assert_same([p, arrays(t)], [None, [B]])


def test_params_and_shapes_apply_to_sequences_and_optionals():
    assert_same(arrays(machine(parse(APPEND), params={"s": [A]}).run(B)), [A, B])
    assert machine(parse(ECHO), params={"o": None, "s": None}).run() == (None, None)
    rankless = parse(APPEND.replace("seq(float[n])", "seq(float[])"))
    with pytest.raises(lissom.CompileError, match="'s' has no declared rank"):
        lissom.compile(rankless)
    assert_same(arrays(machine(rankless, shapes={"s": (2, "k")}).run([M], B)), [M, B])


def test_a_sequence_of_known_length_leaves_only_its_tensors():
    model = parse(
        """(float[2, n] x) => (y) {
            s = SplitToSequence(x)  t = SequenceMap(s) <body = b(u) => (v) { v = Neg(u) }>
            o = Optional(t)  u = OptionalGetElement(o)  y = SequenceAt(u, one) }""",
        one=1,
    )
    [main] = imported(model).functions
    assert [node.op.name for node in main.body.nodes] == ["slice", "neg"]


def test_a_session_takes_tensors_of_any_ranks_in_a_sequence():
    model = parse(APPEND)
    session, reference = lissom.InferenceSession(model), onnx_runtime(model)
    for given in ([A, B], [M, A, np.array(1, np.float32)], [M]):
        assert_same(session.run(None, {"s": given, "x": B}), reference({"s": given, "x": B}))
    with pytest.raises(lissom.InputError, match="'s' must be a list of arrays"):
        session.run(None, {"s": M, "x": B})


def test_a_session_takes_an_optional_that_is_left_out_as_empty():
    session = lissom.InferenceSession(parse(ECHO))
    assert session.run(None, {}) == [None, None]
    assert_same(session.run(None, {"o": None, "s": [B]}), [None, [B]])


@pytest.mark.parametrize("text", [APPEND, ECHO])
def test_a_session_describes_them_as_onnx_runtime_does(text):
    content = parse(text).SerializeToString()
    ours, theirs = (
        [(x.name, x.type, x.shape) for x in (*session.get_inputs(), *session.get_outputs())]
        for session in (lissom.InferenceSession(content), onnxruntime.InferenceSession(content))
    )
    assert ours == theirs


def test_the_backend_runs_a_node_on_a_sequence():
    node = helper.make_node("SequenceErase", ["s"], ["y"])
    assert_same(lissom.onnx_backend.run_node(node, [[A, M, B]]), [[A, M]])


@pytest.mark.parametrize(
    ("node", "message"),
    [
        ("Neg(s)", "its input 'X' cannot be a sequence of float32"),
        ("SequenceLength(x)", "cannot be a tensor of float32"),
        ("SequenceInsert(s, k)", "cannot be of both float32 and int64"),
        ("Optional()", "needs an input, or the attribute 'type'"),
    ],
)
def test_a_value_of_the_wrong_kind(node, message):
    with pytest.raises(lissom.CompileError, match=message):
        imported(parse(f"(seq(float[n]) s, float[n] x, int64 k) => (y) {{ y = {node} }}"))
