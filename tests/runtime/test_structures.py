"""Tuples, strings, lists and data values at a function's boundary."""

import dataclasses
import sys
import weakref
from dataclasses import dataclass, make_dataclass

import numpy as np
import pytest

import lissom
from lissom.runtime import records
from lissom.runtime.assembler import assemble
from lissom.runtime.program import (
    BytecodeFunction,
    Const,
    DataLayout,
    Label,
    Parameter,
    TensorLayout,
    TupleLayout,
    UnionLayout,
    Variant,
)
from lissom.runtime.signature import signature
from runtime.programs import F32, SITE, N, R, constant, function, op, param, program, vector
from runtime.structures import (
    LAYOUTS,
    Cons,
    Leaf,
    Nil,
    Node,
    Some,
    echo,
    echo_function,
    executable,
    layout,
)

ONES = np.ones(4, F32)


def refusal(name, value):
    with pytest.raises(lissom.InputError) as caught:
        echo(name).run(value)
    return str(caught.value)


def tree_sum():
    """Adds up the leaves, by recursion."""
    code = [
        op("tag", N[0], R[0]),
        op("branch", N[0], Label(4), Label(2)),
        op("field", R[1], R[0], 0),
        op("return", [R[1]], []),
        *(op("field", R[1 + side], R[0], side) for side in range(2)),
        *(op("call", 0, [R[1 + side]], [], [R[1 + side]], []) for side in range(2)),
        *vector(R[3], 4),
        op("kernel", SITE["add"], [R[1], R[2]], [R[3]], [4]),
        op("return", [R[3]], []),
    ]
    return lissom.VirtualMachine(
        executable(function("main", [Parameter("tree", layout=layout("tree"))], code))
    )


@pytest.mark.parametrize("text", ["", "plain", "naïve \0 ☃ 𝄞"])
def test_a_string_passes_through(text):
    assert echo("string").run(text) == text


def test_tuples_and_none_pass_through():
    text, first, (second, nothing) = echo("tuple").run(("a", [1, 2], [np.array([3, 4]), ()]))
    assert (text, nothing) == ("a", None)
    assert (first.numpy().tolist(), second.numpy().tolist()) == ([1, 2], [3, 4])
    assert echo("none").run(None) is None


@pytest.mark.parametrize(
    "value", [[1, 2], (1, 2), Cons(1, Cons(2, Nil())), Cons(np.int64(1), [2.0])]
)
def test_a_list_comes_in_any_form_and_leaves_as_a_list(value):
    result = echo("list").run(value)
    assert type(result) is list
    assert [item.numpy().item() for item in result] == [1, 2]


def test_nested_and_empty_lists_keep_their_shape():
    rows = echo("lists").run([[], [1], [2, 3], []])
    assert [[item.numpy().item() for item in row] for row in rows] == [[], [1], [2, 3], []]
    assert echo("lists").run([]) == []


def test_an_option_takes_none():
    vm = echo("option")
    assert type(vm.run(None)).__name__ == "Nothing"
    assert vm.run(vm.run(None)) == vm.run(None)
    assert vm.run(Some(7)).value.numpy() == 7


def test_a_tree_is_walked_and_results_are_inputs_again():
    tree = Node(Leaf(ONES), Node(Leaf([1, 2, 3, 4]), Leaf(ONES.astype(np.int8))))
    copy = echo("tree").run(tree)
    assert (type(copy), type(copy.left.value)) == (Node, lissom.Tensor)
    assert not np.shares_memory(copy.left.value.numpy(), ONES)
    assert tree_sum().run(copy).numpy().tolist() == [3, 4, 5, 6]


def test_a_tree_a_hundred_thousand_deep_goes_in_and_out():
    tree = Leaf(ONES)
    for _ in range(100_000):
        tree = Node(tree, Leaf(ONES))
    assert tree_sum().run(echo("tree").run(tree)).numpy().tolist() == [100_001] * 4


def test_a_list_of_a_million_cells_goes_in_and_out():
    vm = echo("list")
    result = vm.run(list(range(10**6)))
    assert [item.numpy().item() for item in result[::99_999]] == list(range(0, 10**6, 99_999))
    del result
    assert vm.memory_stats()["in_use_bytes"] == 0


def test_sharing_is_kept_both_ways():
    tree = Leaf(ONES)
    for _ in range(200):
        tree = Node(tree, tree)
    tree, depth = echo("tree").run(tree), 0
    while isinstance(tree, Node):
        assert tree.left is tree.right
        tree, depth = tree.left, depth + 1
    assert depth == 200


def test_cycles_are_refused():
    inner = Node(Leaf(ONES), None)
    tree = Node(Node(inner, Leaf(ONES)), Leaf(ONES))
    object.__setattr__(inner, "right", tree.left)
    del inner
    expected = "input 'x'.left.left.right leads back to a value that contains it"
    assert refusal("tree", tree) == expected


@pytest.mark.parametrize(
    ("name", "value", "expected"),
    [
        ("tree", Node(Leaf([1] * 3), Leaf(ONES)), ".left.value has 3 on axis 0, but must have 4"),
        ("tree", Node(Leaf(ONES), 7), ".right must be Leaf | Node, not int"),
        ("tree", None, " must be Leaf | Node, not None"),
        ("tree", Leaf("four"), ".value must be an array"),
        (
            "tree",
            make_dataclass("Leaf", ["v"])(1),
            " has other fields than Leaf(value: float32[4])",
        ),
        ("tree", object.__new__(Leaf), ".value is not set"),
        ("list", [1, 2, 2.5], "[2] has dtype float64, but must have int64"),
        ("list", [1, 2**64], "[1] must be an array, a real number within 64 bits"),
        ("list", Cons(1, 2), "[1:] must be list[int64[]], not int"),
        ("list", np.arange(2), " must be list[int64[]], not ndarray"),
        ("lists", [[], [1, [2]]], "[1][1] has rank 1 (shape [1]), but must have rank 0"),
        ("filled", [], " must not be empty"),
        ("string", b"bytes", " must be str, not bytes"),
        ("string", "\ud800", " has a lone surrogate"),
        ("none", [1], " must be None, not a list of length 1"),
        ("tuple", ("a", [1], ([1, 2], None)), "[2][0] has 2 on axis 0, but 'x'[1] set n to 1"),
    ],
)
def test_an_error_gives_the_path(name, value, expected):
    assert refusal(name, value).startswith(f"input 'x'{expected}")


@pytest.mark.parametrize("bad", [[1.0], "text"])
def test_a_long_path_is_shortened(bad):
    tree = Leaf(bad)
    for _ in range(50_000):
        tree = Node(Leaf(ONES), tree)
    path = f"'x'{'.right' * 8}.<49985 more>{'.right' * 7}.value "
    assert refusal("tree", tree).startswith(f"input {path}")


def test_a_list_that_shrinks_while_it_is_read_does_no_harm():
    class Shrinking:
        def __array__(self, dtype=None, copy=None):
            items.clear()
            return np.ones(2, F32)

    items = ["a", Shrinking(), ([1, 2], None)]
    assert "changed while it was being read" in refusal("tuple", items)


def test_leaves_are_not_copied_or_kept():
    code = [
        op("field", R[0], R[0], 0),
        *vector(R[1], 1, np.dtype(np.int64)),
        op("kernel", SITE["address_of"], [R[0]], [R[1]], []),
        op("return", [R[1]], []),
    ]
    main = function("main", [Parameter("x", layout=layout("tree"))], code)
    vm = lissom.VirtualMachine(executable(main))
    for leaf in (Leaf(ONES.copy()), echo("tree").run(Leaf(ONES))):
        references = sys.getrefcount(leaf.value)
        assert vm.run(leaf).numpy() == np.asarray(leaf.value).ctypes.data
        afterwards = sys.getrefcount(leaf.value)
        assert afterwards == references
    alive = weakref.ref(leaf)
    del leaf
    assert alive() is None


def test_results_use_the_own_class_then_the_latest_then_a_made_up_one(tmp_path):
    layouts = (TensorLayout(F32, ()), DataLayout((Variant(5, "Boxed", (("a", 0), ("b", 0))),)))
    own, older, newer = (make_dataclass("Boxed", ["b", "a"], slots=True) for _ in range(3))
    exe = assemble(program(echo_function("main", 1), layouts=layouts, classes=(own,)))
    lissom.save(exe, tmp_path / "model.lsm")
    loaded = lissom.VirtualMachine(lissom.load(tmp_path / "model.lsm"))

    made_up = loaded.run(older(b=2, a=1))
    assert [field.name for field in dataclasses.fields(made_up)] == ["a", "b"]
    assert (made_up.a.numpy(), made_up.b.numpy()) == (1, 2)
    assert not records.is_record_class(older)
    records.register(older)
    records.register(newer)
    assert records.is_record_class(older)
    assert type(loaded.run(made_up)) is newer
    assert type(lissom.VirtualMachine(exe).run(made_up)) is own


@pytest.mark.parametrize(
    ("name", "made", "expected"),
    [
        ("tree", op("construct", R[0], 7, []), "a record with tag 7 and 0 fields, not Leaf | Node"),
        ("tree", op("construct", R[0], 0, []), "a record with tag 0 and 0 fields"),
        ("tree", op("move", R[0], Const(0)), "a tensor, not a record"),
        ("string", op("move", R[0], Const(0)), "a tensor of float32, not a string"),
        ("string", op("move", R[0], Const(1)), "not valid UTF-8"),
    ],
)
def test_a_result_that_breaks_its_layout_is_an_error(name, made, expected):
    result = Parameter("out", layout=layout(name))
    main = BytecodeFunction("main", (), (result,), (made, op("return", [R[0]], [])))
    constants = [constant(ONES), constant(np.array([255], np.uint8))]
    vm = lissom.VirtualMachine(executable(main, constants=constants))
    with pytest.raises(lissom.ExecutionError) as caught:
        vm.run()
    assert expected in str(caught.value)
    assert vm.memory_stats()["in_use_bytes"] == 0


@pytest.mark.parametrize(
    ("bad", "expected"),
    [
        (TupleLayout((1,)), "layout 1 is out of range"),
        (DataLayout((Variant(0, "A", ()), Variant(0, "B", ()))), "two variants have tag 0"),
        (DataLayout((Variant(0, "A", ()), Variant(1, "A", ()))), "two variants are named A"),
        (DataLayout((Variant(0, "A", (("x", 0), ("x", 0))),)), "two fields named 'x'"),
        (DataLayout((Variant(0, "A", ()),), is_list=True), "a list must be"),
        (DataLayout((Variant(-1, "A", ()),)), "tag -1 is out of range"),
        (UnionLayout(((0, (0,)),)), "at most one field, which is no union"),
    ],
)
def test_a_bad_layout_is_refused(bad, expected):
    main = function("main", [param("x")], [op("return", [R[0]], [])])
    with pytest.raises(lissom.CompileError, match=expected):
        assemble(program(main, layouts=(bad,)))


def test_a_union_is_only_its_value():
    vm = echo("union")
    assert vm.run(None) is None
    assert (vm.run(3).dtype, vm.run([1, 2]).dtype) == (np.int64, F32)
    with pytest.raises(lissom.InputError, match="input 'x' has rank 2"):
        vm.run([[1]])
    exe = executable(echo_function("main", layout("union")))
    assert "main(x: int64[] | float32[n] | None)" in exe.bytecode


def test_layouts_are_saved_and_shown():
    exe = executable(*(echo_function(name, layout(name)) for name in ("tree", "tuple", "lists")))
    assert signature(exe, "tree").layouts[: len(LAYOUTS)] == LAYOUTS
    lines = exe.bytecode.splitlines()
    assert "data Node(left: Leaf | Node, right: Leaf | Node)  ; tag 1" in lines
    assert "function lists(x: list[list[int64[]]]) -> (out: list[list[int64[]]])" in lines
    assert "function tuple(x: (str, float32[n], (float32[n], None)))" in exe.bytecode
    assert '"type": "Leaf | Node"' in exe.graph_json


def test_only_dataclasses_can_be_registered():
    @dataclass
    class Plain:
        pass

    records.register(Plain)
    assert records.is_record_class(Plain)
    with pytest.raises(lissom.Error, match="int is not a dataclass"):
        records.register(int)
