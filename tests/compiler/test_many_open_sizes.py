"""Operators with many operands, each of its own open length, compile to code of linear size."""

import functools

import numpy as np
import pytest
from onnx import TensorProto, helper

import lissom
from lissom.compilation import compile_model
from lissom.compiler.options import CompileOptions

RNG = np.random.default_rng(0)


def model_of(count, kind, first=None, **attributes):
    """`kind` of `count` matrices, each with its own number of rows, after `first` of each."""
    inputs = [
        helper.make_tensor_value_info(f"x{n}", TensorProto.FLOAT, [f"n{n}", 3])
        for n in range(count)
    ]
    nodes = [helper.make_node(first, [x.name], [f"{x.name}."]) for x in inputs if first]
    names = [x.output[0] for x in nodes] or [x.name for x in inputs]
    nodes.append(helper.make_node(kind, names, ["y"], **attributes))
    graph = helper.make_graph(nodes, "g", inputs, [helper.make_empty_tensor_value_info("y")])
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)])


def matrices(rows):
    return [RNG.standard_normal((n, 3), np.float32) for n in rows]


@pytest.mark.slow
def test_a_concatenation_of_many_temporaries():
    models = [model_of(count, "Concat", "Softmax", axis=0) for count in (64, 128)]
    short, long = (compile_model(x, CompileOptions()).program() for x in models)
    assert len(long.functions[0].code) < 2.1 * len(short.functions[0].code)
    assert max(kernel.sizes for kernel in long.kernels) <= 33
    xs = matrices(RNG.integers(0, 40, 128))
    exe, powers = lissom.compile(models[1]), np.exp(np.concatenate(xs))
    expected = powers / powers.sum(1, keepdims=True)
    np.testing.assert_allclose(lissom.VirtualMachine(exe).run(*xs).numpy(), expected, rtol=1e-5)
    last = [
        x for x in lissom.VirtualMachineProfiler(exe).profile(*xs).calls if "concat" in x["name"]
    ]
    assert [f"f32[{len(expected)}, 3]"] in [list(x["outputs"]) for x in last]


@pytest.mark.parametrize(("kind", "combine"), [("Sum", np.add), ("Max", np.maximum)])
def test_many_open_sizes_broadcast_in_one_kernel(kind, combine):
    exe = lissom.compile(model_of(7, kind))
    assert len(exe.primitive_ops) == 1
    vm = lissom.VirtualMachine(exe)
    for rows in ([1, 5, 5, 1, 1, 5, 1], [1] * 7, [1, 1, 0, 1, 1, 0, 1]):
        xs = matrices(rows)
        np.testing.assert_array_equal(
            vm.run(*xs).numpy(), functools.reduce(combine, xs), strict=True
        )
    with pytest.raises(lissom.Error, match="sizes 4 and 5 do not broadcast on axis 0"):
        vm.run(*matrices([1, 5, 4, 1, 1, 5, 1]))
