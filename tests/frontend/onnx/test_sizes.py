"""Size expressions stay small, stay symbolic where exporters compute them, and never lie."""

import numpy as np
import pytest

import lissom
from lissom.compiler import sym
from lissom.compiler.graph.structure import NameSize, ReadSize
from support.onnx_models import assert_same, imported, interpreter, onnx_runtime, parse

CONSTANTS = {"zero": [0], "two": [2], "three": [3], "seven": [7], "end": [2**63 - 1]}
HALVE = "@ = Slice(long#, zero, end, zero, two)"
LAYERS = {
    "roll": """a# = Slice($, three, end)  b# = Slice($, zero, three)
        c# = Concat<axis=0>(a#, b#)  @ = Add(c#, $)""",
    "pad to a multiple": f"""s# = Shape($)  m# = Mod(s#, seven)  d# = Sub(seven, m#)
        e# = Mod(d#, seven)  p# = Concat<axis=0>(zero, e#)  long# = Pad($, p#)  {HALVE}""",
    "overlapping parts": f"""a# = Slice($, three, end)  b# = Slice($, zero, seven)
        c# = Slice($, zero, end, zero, three)  long# = Concat<axis=0>(a#, b#, c#)  {HALVE}""",
    "arithmetic": """s# = Shape($)  a# = Sub(s#, seven)  b# = Mul(a#, a#)  c# = Mod(b#, seven)
        d# = Div(a#, three)  e# = Add(c#, d#)  f# = Abs(e#)  @ = ConstantOfShape(f#)""",
}


def stacked(layer, depth):
    nodes = " ".join(
        LAYERS[layer].replace("#", str(n)).replace("$", f"v{n}").replace("@", f"v{n + 1}")
        for n in range(depth)
    )
    return parse(f"(float[n] v0) => (v{depth}) {{ {nodes} }}", **CONSTANTS)


@pytest.mark.parametrize("layer", LAYERS)
def test_sizes_do_not_grow_with_depth(layer):
    for node in imported(stacked(layer, 24))["main"].body.nodes:
        sizes = [size for value in node.outputs for size in value.shape]
        sizes += [node.op.value] if isinstance(node.op, NameSize) else []
        assert all(sym.complexity(size) <= 8 * sym.MAX_COMPLEXITY for size in sizes)


@pytest.mark.parametrize("layer", LAYERS)
def test_nested_sizes_are_right(layer):
    model = stacked(layer, 6)
    vm, oracle = lissom.VirtualMachine(lissom.compile(model)), onnx_runtime(model)
    for n in (1, 2, 3, 7, 50, 1000):
        feed = {"v0": np.arange(n, dtype=np.float32)}
        assert_same([vm.run(feed).numpy()], oracle(feed))


def test_a_roll_keeps_its_size():
    assert str(imported(stacked("roll", 3))["main"].body.results[0].type) == "f32[n]"


@pytest.mark.parametrize("dtype", [np.int32, np.int64])
def test_products_that_serve_as_sizes_stay_symbolic(dtype):
    model = parse(
        """(float[b, h, w, 768] x) => (y) {
            shape = Shape<end=3>(x)  cast = CastLike(shape, width)  count = ReduceProd(cast)
            all = Mul(count, width)  half = Div(all, two)  asked = Concat<axis=0>(half, two)
            target = Cast<to=7>(asked)  y = Reshape(x, target) }""",
        width=np.array([768], dtype),
        two=np.array([2], dtype),
    )
    body = imported(model)["main"].body
    assert str(body.results[0].type) == "f32[384*b*h*w, 2]"
    assert not any(isinstance(node.op, ReadSize) for node in body.nodes)


def test_overflow_from_a_huge_axis_is_an_error():
    model = parse(
        """(float[n, 0] x) => (y) { s = Shape<end=1>(x)  a = Mul(s, k)  y = Less(a, zero) }""",
        k=[2**30],
        zero=[0],
    )
    vm = lissom.VirtualMachine(lissom.compile(model))
    assert not vm.run(np.empty((2**31, 0), np.float32)).numpy().any()
    with pytest.raises(lissom.ExecutionError, match=r"too large|overflows"):
        vm.run(np.empty((2**33, 0), np.float32))


def test_an_exporters_formula_meets_the_size_of_the_convolutions():
    layers = "".join(
        f"x{n + 1} = Conv<strides = [2]>(x{n}, w)"
        f"a{n} = Sub(n{n}, three) b{n} = Div(a{n}, two) n{n + 1} = Add(b{n}, one)"
        for n in range(6)
    )
    text = f"""(float[1, 1, samples] x0) => (y) {{
        n0 = Shape<start = 2>(x0) {layers}
        shape = Concat<axis = 0>(n6, rest)  rows = Reshape(x6, shape)  y = Relu(rows)
    }}"""
    weights = np.ones((1, 1, 3), np.float32)
    model = parse(text, w=weights, one=[1], two=[2], three=[3], rest=[-1])
    body = imported(model)["main"].body
    assert body.results[0].shape[1] == 1
    assert not any(node.op.binds for node in body.walk())
    for samples in (127, 128, 191, 400):
        feed = {"x0": np.ones((1, 1, samples), np.float32)}
        assert_same(interpreter(model)(feed), onnx_runtime(model)(feed))
    with pytest.raises(lissom.Error, match="the window needs at least 3"):
        interpreter(model)({"x0": np.ones((1, 1, 126), np.float32)})
