import numpy as np
import pytest

import lissom
from examples import tree_lstm
from lissom.measure.comparison import relative_error
from lissom.measure.engines import lissom_engine
from lissom.suite.builtin.feeds import image_inputs, text_inputs
from lissom.suite.builtin.models import model_path
from support.hub import skip_without_hub
from support.onnx_models import parse
from support.opencl import copies_during, kernels_by_device

MAX_ERROR = 1e-4
FLAG_BYTES = 24


def on_both(model):
    exe = lissom.compile(model, "opencl")
    return exe, lissom.VirtualMachine(exe), lissom.VirtualMachine(lissom.compile(model))


def standard(name):
    with skip_without_hub():
        return on_both(model_path(name))


def assert_alike(vm, on_cpu, inputs):
    assert relative_error(lissom_engine(vm)(inputs), lissom_engine(on_cpu)(inputs)) <= MAX_ERROR


def test_minilm():
    exe, vm, on_cpu = standard("minilm")
    for lengths in ([1], [16], [33], [128], [19, 4, 11]):
        assert_alike(vm, on_cpu, inputs := text_inputs(lengths))

    assert kernels_by_device(exe)[0] == []
    given, made = sum(x.nbytes for x in inputs.values()), 3 * 19 * 384 * 4
    assert copies_during(vm, lambda: vm.run(inputs).numpy()) == (3, given, 2, made + FLAG_BYTES)

    inputs["input_ids"][1, 2] = 40_000
    with pytest.raises(
        lissom.ExecutionError, match=r"index 40000 is out of range .* 30522 .*Gather"
    ):
        vm.run(inputs)
    assert_alike(vm, on_cpu, text_inputs([9]))


@pytest.mark.slow
def test_resnet():
    exe, vm, on_cpu = standard("resnet")
    assert_alike(vm, on_cpu, inputs := image_inputs(1))
    assert kernels_by_device(exe)[0] == []
    assert copies_during(vm, lambda: vm.run(inputs).numpy()) == (1, 3 * 224 * 224 * 4, 1, 4000)


def test_tree_lstm():
    _, vm, on_cpu = on_both(tree_lstm.encode)
    for leaves in (1, 2, 20):
        inputs = {"tree": tree_lstm.random_tree(leaves, np.random.default_rng(leaves))}
        assert_alike(vm, on_cpu, inputs)
    assert copies_during(vm, lambda: vm.run(inputs)) == (20, 20 * 300 * 4, 0, 0)


def test_an_onnx_loop_that_its_data_ends():
    model = parse(
        """(float[n, 24] start, float limit, int64 most) => (last, sizes) {
            last, sizes = Loop<body = step (int64 i, bool go, float[n, 24] x) => (more, y, size) {
                p = MatMul(x, w) t = Tanh(p) y = Add(x, t)
                a = Abs(y) size = ReduceMax<keepdims = 0>(a) more = Less(size, limit)
            }>(most, yes, start)
        }""",
        w=np.random.default_rng(0).standard_normal((24, 24), np.float32) / 5,
        yes=True,
    )
    _, vm, on_cpu = on_both(model)
    start = np.random.default_rng(1).standard_normal((7, 24), np.float32)
    for limit, most in ((8.0, 100), (1e9, 3), (0.0, 5)):
        assert_alike(vm, on_cpu, {"start": start, "limit": limit, "most": most})
    assert 3 < vm.run(start, 8.0, 100)[1].shape[0] < 100


@pytest.mark.slow
def test_a_model_runs_unfused():
    with skip_without_hub():
        model = model_path("minilm")
    exe = lissom.compile(model, "opencl", fuse=False)
    on_cpu = lissom.VirtualMachine(lissom.compile(model))
    assert_alike(lissom.VirtualMachine(exe), on_cpu, text_inputs([19, 4]))
