import numpy as np
import onnx
import pytest

import lissom
from fuzz.run import random_graph
from support.onnx_models import assert_same, onnx_runtime, parse

RNG = np.random.default_rng(0)
FEED = {"x": RNG.standard_normal((2, 3, 9, 7), np.float32)}


@pytest.fixture(scope="module")
def model():
    text = """(float[n, 3, h, w] x) => (y) {
        conv = Conv<pads = [1, 1, 1, 1]>(x, k)  relu = Relu(conv)
        pool = MaxPool<kernel_shape = [2, 2]>(relu)  rows = Flatten<axis = 2>(pool)
        steps = Transpose<perm = [1, 0]>(rows)  sums = ReduceSum(steps, axes)
        series = Unsqueeze(sums, axes)  states = RNN<hidden_size = 1>(series, u, u)  y = Neg(states)
    }"""
    weights = RNG.standard_normal((8, 3, 3, 3), np.float32)
    return parse(text, k=weights, axes=[1], u=np.full((1, 1, 1), 0.01, np.float32))


@pytest.fixture(scope="module")
def expected(model):
    names = [name for node in model.graph.node for name in node.output]
    shown = onnx.ModelProto.FromString(model.SerializeToString())
    del shown.graph.output[:]
    shown.graph.output.extend(map(onnx.helper.make_empty_tensor_value_info, names))
    return dict(zip(names, onnx_runtime(shown)(FEED), strict=True)) | FEED


def after_a_run(exe):
    vm = lissom.VirtualMachineProfiler(exe)
    x = FEED["x"].copy()
    vm.run(x)
    x[...] = 0  # the profiler has its own copy
    return vm


def test_values_come_in_the_models_layout_from_a_saved_file(model, expected, tmp_path):
    lissom.save(lissom.compile(model), tmp_path / "model.lsm")
    vm = after_a_run(lissom.load(tmp_path / "model.lsm"))
    for name in ("x", "relu", "pool", "rows", "steps", "states", "y"):
        assert_same([vm.debug_get_output(name)], [expected[name]], note=name)


def test_a_fused_value_names_its_kernel_and_the_way_to_see_it(model, expected, tmp_path):
    exe = lissom.compile(model)
    vm, kernel = after_a_run(exe), exe.primitive_ops[0]
    with pytest.raises(
        lissom.Error, match=f"'conv' was fused into the kernel {kernel}.*fuse=False"
    ):
        vm.debug_get_output("conv")
    assert vm.debug_get_output(kernel).size == expected["relu"].size
    with pytest.raises(lissom.Error, match="Did you mean 'states'"):
        vm.debug_get_output("state")

    names = after_a_run(lissom.compile(model, fuse=False)).debug_dump(tmp_path / "all.npz")
    assert set(names) == set(expected)
    with np.load(tmp_path / "all.npz") as dump:
        assert_same([dump[name] for name in names], [expected[name] for name in names])


@pytest.mark.parametrize("fuse", [True, False])
@pytest.mark.parametrize("seed", range(12))
def test_whatever_a_random_graph_shows_is_right(seed, fuse):
    graph, values = random_graph(f"debugger {seed}")
    vm = lissom.VirtualMachineProfiler(lissom.compile(graph.model(values[-2:]), fuse=fuse))
    vm.run({x.name: x.arrays[0] for x in graph.inputs})
    shown = vm._values(None)
    assert values[-1].name in shown
    for value in (value for value in values if value.name in shown):
        assert_same([shown[value.name]], [value.arrays[0]], 3e-4, value.name)
