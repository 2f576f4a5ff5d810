"""Values whose rank is only known at run time."""

import numpy as np
import pytest

import lissom
from lissom.compiler.graph.control import If
from support.onnx_models import assert_same, imported, onnx_runtime, parse

CONSTANTS = {"one": [1], "last": [-1], "w": np.arange(6, dtype=np.float32).reshape(3, 2)}


def squeezed(x, y):
    """What PyTorch exports for `y = x.squeeze(-1)`."""
    return f"""{y}_shape = Shape<start=-1>({x})  {y}_is_one = Equal({y}_shape, one)
        {y} = If({y}_is_one) <then_branch = a() => (float[] p) {{ p = Squeeze({x}, last) }},
                              else_branch = b() => (float[] q) {{ q = Identity({x}) }}>"""


def model_of(nodes):
    return parse(f"(float[a, b, c] x) => (float[] y) {{ {nodes} }}", **CONSTANTS)


def check(model, *shapes):
    imported(model)
    vm, reference = lissom.VirtualMachine(lissom.compile(model)), onnx_runtime(model)
    for shape in shapes:
        feed = {"x": np.random.default_rng(0).standard_normal(shape, np.float32)}
        assert_same([vm.run(feed).numpy()], reference(feed))
    return vm


def test_as_an_output():
    check(model_of(squeezed("x", "y")), (2, 3, 1), (2, 3, 4), (0, 1, 1))


def test_its_shape_can_be_used():
    uses = "shape = Shape(s)  flat = Reshape(s, last)  e = Exp(flat)  y = Reshape(e, shape)"
    check(model_of(f"{squeezed('x', 's')} {uses}"), (2, 3, 1), (2, 3, 4))


def test_a_rank_that_a_later_node_cannot_take_is_an_error_only_if_it_occurs():
    model = model_of(f"{squeezed('x', 's')} g = Gemm(s, w)  y = Tanh(g)")
    vm = check(model, (5, 3, 1))
    with pytest.raises(lissom.ExecutionError, match="Gemm node for 'g'"):
        vm.run(np.ones((5, 3, 2)))
    main = imported(model)["main"].body
    assert sum(isinstance(node.op, If) for node in main.walk()) == 1
    assert str(main.results[0].type) == "f32[a, 2]"


def test_the_code_grows_linearly_with_the_number_of_such_branches():
    def layers(count):
        nodes = ["x0 = Identity(x)"]
        for n in range(count):
            nodes += [squeezed(f"x{n}", f"s{n}"), f"x{n + 1} = Add(s{n}, x)"]
        return model_of(" ".join([*nodes, f"y = Neg(x{count})"]))

    few, many = (len(list(imported(layers(count))["main"].body.walk())) for count in (8, 32))
    assert many < 6 * few
    check(layers(4), (1, 1, 1), (2, 2, 3))


def test_a_state_whose_rank_changes_in_the_first_step():
    model = parse("""(float start, float[n] x, int64 trips) => (float[] y) {
        y = Loop(trips, , start) <body = b(int64 i, bool c, float[] v) => (bool d, float[] w) {
            d = Identity(c)  w = Add(v, x) }> }""")
    vm, x = lissom.VirtualMachine(lissom.compile(model)), np.ones(3, np.float32)
    assert_same([vm.run(5, x, n).numpy() for n in (0, 2)], [np.float32(5), x + 6])


@pytest.mark.parametrize(
    "node",
    [
        "MatMul(x, x)",
        "Squeeze(x, one)",
        "Transpose<perm=[0, 1, 2]>(x)",
        "MaxPool<kernel_shape=[2, 2]>(x)",
        "Concat<axis=0>(x, w)",
        'Einsum<equation="abc->a">(x)',
        "ConstantOfShape(last)",
    ],
)
def test_a_branch_that_is_invalid_for_the_shapes(node):
    text = f"""(bool c, float[2, 3] x) => (y) {{
        y = If(c) <then_branch = a() => (t) {{ [bad] t = {node} }},
                   else_branch = b() => (e) {{ e = Neg(x) }}> }}"""
    vm, x = lissom.VirtualMachine(lissom.compile(parse(text, **CONSTANTS))), CONSTANTS["w"].T
    with pytest.raises(lissom.ExecutionError, match="node 'bad'"):
        vm.run(True, x)
    assert_same([vm.run(False, x).numpy()], [-x])
