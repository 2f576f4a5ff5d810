"""Kernels that give several results in one pass."""

import numpy as np
import pytest

import lissom
from lissom.compiler.graph.control import Fused
from support.onnx_models import assert_same, compilation, engine_of, onnx_runtime, parse

RNG = np.random.default_rng(0)
GRAPHS = {
    "a value and its reader": ("a = Add(x, z)  b = Tanh(a)", [2]),
    "siblings": ("a = Relu(x)  b = Sub(x, z)", [2]),
    "other dtypes": ("a = Greater(x, z)  b = Where(a, x, half)", [2]),
    "a state and its rows' sums": ("a = Mul(x, z)  c = Mul(a, w)  b = ReduceSum(c, last)", [2]),
    "through a reshape": ("a = Exp(x)  c = Reshape(a, flat)  b = Neg(c)", [2]),
    "a sibling with a small factor": ("c = Exp(w)  a = Mul(x, c)  b = Sub(x, z)", [1, 2]),
    "a part of the value": ("a = Add(x, z)  c = Slice(a, zero, two, last)  b = Neg(c)", [1, 1]),
    "a reader that may be empty": ("a = Neg(one)  b = Mul(a, x)", [1, 1]),
    "a reader that repeats it": ("a = Exp(x)  c = Unsqueeze(a, zero)  b = Add(c, taps)", [1, 1]),
    "a norm": ("a = Add(x, z)  b = Softmax(a)", [1, 1]),
    "a sum of columns": ("a = Add(x, z)  b = ReduceSum(a, zero)", [1, 1]),
}


def results_per_kernel(model):
    return [len(x.outputs) for x in compilation(model).buffers().walk() if isinstance(x.op, Fused)]


@pytest.mark.parametrize("name", GRAPHS)
def test_kernels_merge_where_one_loop_covers_both(name, target):
    nodes, counts = GRAPHS[name]
    text = (
        f"(float[n, 37] x, float[n, 37] z, float[1, 37] w, float[1, 1] one) => (a, b) {{{nodes}}}"
    )
    taps = np.float32([[[0]], [[1]]])
    model = parse(text, half=0.5, last=[-1], flat=[-1], zero=[0], two=[2], taps=taps)
    assert results_per_kernel(model) == counts
    run, expected = engine_of(lissom.compile(model, target)), onnx_runtime(model)
    for rows in (0, 1, 300):
        shapes = {"x": (rows, 37), "z": (rows, 37), "w": (1, 37), "one": (1, 1)}
        feed = {name: RNG.standard_normal(shape, np.float32) for name, shape in shapes.items()}
        assert_same(run(feed), expected(feed))


def test_an_lstm_step_computes_both_states_in_one_kernel():
    w, r = RNG.standard_normal((2, 1, 80, 20), np.float32) / 4
    text = "(float[t, n, 20] x) => (y, h, c) { y, h, c = LSTM<hidden_size=20>(x, w, r) }"
    model, feed = parse(text, w=w, r=r), {"x": RNG.standard_normal((5, 3, 20), np.float32)}
    assert results_per_kernel(model).count(2) == 1
    assert_same(engine_of(lissom.compile(model))(feed), onnx_runtime(model)(feed))


def test_a_debugger_sees_each_result():
    text = "(float[20, 20] x) => (y, b) { a = Exp(x)  b = Neg(a)  y = MatMul(a, a) }"
    model, x = parse(text), RNG.standard_normal((20, 20), np.float32)
    assert results_per_kernel(model) == [2, 1]
    vm = lissom.VirtualMachineProfiler(lissom.compile(model))
    vm.run(x)
    assert_same([vm.debug_get_output(name) for name in "ab"], [np.exp(x), -np.exp(x)])
