"""Any schedule of the space that lowers is right at every size, not only at the tuned one."""

import random

import pytest

import lissom
from support.graphs import executable
from support.onnx_models import assert_same, imported, onnx_runtime, parse
from support.tuning import drawing, normal

MODELS = {
    "dense": ("(float[n, 70] x) => (y) { p = MatMul(x, w) y = Tanh(p) }", (70, 83)),
    "deep": ("(float[n, 2100] x) => (y) { y = MatMul(x, w) }", (2100, 20)),
    "batched": ("(float[3, n, 21] x, float[3, 21, n] z) => (y) { y = MatMul(x, z) }", None),
    "dilated": (
        "(float[1, 9, n, 11] x) => (y) { y = Conv<dilations = [2, 2], pads = [2, 2, 2, 2]>(x, w) }",
        (20, 9, 3, 3),
    ),
    "grouped": (
        "(float[1, 12, 6, n] x) => (y) { y = Conv<group = 3, pads = [1, 1, 1, 1]>(x, w) }",
        (18, 4, 3, 3),
    ),
    "transposed": (
        "(float[1, 7, n, 5] x) => (y) { y = ConvTranspose<strides = [2, 2]>(x, w) }",
        (7, 10, 4, 4),
    ),
    "pool": (
        """(float[1, 20, n, 9] x) => (y) {
            y = MaxPool<kernel_shape = [3, 3], strides = [2, 2], pads = [1, 1, 1, 1]>(x)
        }""",
        None,
    ),
    "variance": (
        """(float[n, 45] x) => (y) {
            m = ReduceMean<axes = [0]>(x) d = Sub(x, m) s = Mul(d, d) y = ReduceMean<axes = [0]>(s)
        }""",
        None,
    ),
    "softmax": ("(float[5, n] x) => (y) { y = Softmax(x) }", None),
    "transpose": ("(float[n, 3, 37] x) => (y) { t = Transpose(x) y = Neg(t) }", None),
}


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("name", MODELS)
def test_drawn_schedules_are_right_at_every_size(name, seed):
    text, weights = MODELS[name]
    model = parse(text, opset=17, **({"w": normal(*weights) / 8} if weights else {}))
    drawn, reference = [], onnx_runtime(model)
    exe = executable(imported(model), scheduler=drawing(random.Random(seed), drawn))
    assert drawn
    vm = lissom.VirtualMachine(exe, threads=2)
    for n in (1, 2, 13, 24, 67):
        feed = {
            x.name: normal(*(dim.dim_value or n for dim in x.type.tensor_type.shape.dim))
            for x in model.graph.input
        }
        assert_same([vm.run(feed).numpy()], reference(feed), 1e-4, f"at {n} by {drawn}")
