"""A pool of a channels-first input takes each channel as an image, and its axes in turn."""

import numpy as np
import pytest

import lissom
from lissom.compiler.backends.llvm import toolchain
from support.onnx_models import assert_same, compilation, engine_of, interpreter, parse


@pytest.mark.parametrize(
    ("operator", "shape"),
    [
        ("MaxPool<kernel_shape=[3, 3], strides=[2, 2], pads=[1, 1, 1, 1]>", (2, 5, 21, 70)),
        ("MaxPool<kernel_shape=[2, 2], strides=[2, 2]>", (1, 6, 14, 14)),
        ("MaxPool<kernel_shape=[2, 3, 3], strides=[1, 1, 3], ceil_mode=1>", (1, 5, 3, 4, 59)),
        ("AveragePool<kernel_shape=[5, 5], pads=[2, 2, 2, 2]>", (1, 5, 20, 20)),
    ],
)
@pytest.mark.parametrize("is_symbolic", [False, True])
def test_planes(operator, shape, is_symbolic, any_width):
    sizes = ", ".join("abcde"[: len(shape)] if is_symbolic else map(str, shape))
    model = parse(f"(float[{sizes}] x) => (y) {{ y = {operator}(x) }}")
    x = np.random.default_rng(0).standard_normal(shape, np.float32) - 3
    x.flat[::97] = np.nan
    assert_same(engine_of(lissom.compile(model, any_width))({"x": x}), interpreter(model)({"x": x}))
    for kernel in compilation(model, any_width).kernels():
        assert "masked.gather" not in kernel.text
        # Only the kernel that counts an average's terms, which has no input, copies an image.
        assert not (kernel.procedure.inputs and kernel.procedure.workspaces)


@pytest.mark.parametrize("target", ["x86-64-v3", "x86-64-v4"])
def test_a_maximum_that_keeps_nan_still_uses_the_instruction(target):
    model = parse("(float[n] a, float[n] b) => (y) { y = Max(a, b) }")
    [kernel] = compilation(model, target).kernels()
    assert "vmaxps" in toolchain.assembly(kernel.jobs[0])
