"""Large kernels split into enough even tasks for a machine of any size."""

import itertools
import math

import numpy as np
import pytest

from lissom.compiler import sym
from lissom.compiler.loop.stage import THREADS
from lissom.compiler.loop.statements import Let
from lissom.compiler.ops import Conv, Window
from lissom.frontend.tensors import norms, shaping
from lissom.frontend.tensors.linear import matmul
from lissom.frontend.tensors.tensor import constant
from support.graphs import only_kernel, tensor_type, trace


def zeros(x, *shape):
    return constant(x.tracer, np.zeros(shape, np.float32), x.dtype)


def dense(columns):
    return lambda x: matmul(x, zeros(x, x.shape[-1], columns))


def conv(outputs, stride=1, groups=1):
    window = Window((3, 3), (stride, stride), (1, 1), (1, 1), (1, 1))
    return lambda x: x.apply(Conv(window, groups), zeros(x, 3, 3, x.shape[-1] // groups, outputs))


def attention(x):
    return matmul(norms.softmax(matmul(x, shaping.move_axis(x, 1, 2)), 2), x)


KERNELS = {
    "a square matmul": (dense(768), ("n", 768), 128),
    "a wide matmul": (dense(3072), ("n", 768), 128),
    "a tall matmul": (dense(64), ("n", 256), 3136),
    "a strided convolution": (conv(256, stride=2), ("n", 28, 28, 256), 1),
    "Winograd with small weights": (conv(64), ("n", 112, 112, 64), 1),
    "Winograd with large weights": (conv(512), ("n", 28, 28, 512), 2),
    "a depthwise convolution": (conv(144, groups=144), ("n", 56, 56, 144), 1),
    "attention": (attention, (12, "n", 64), 384),
    "a norm": (lambda x: norms.standardize(x, 1, 1e-5).result, ("n", 768), 1024),
}


def task_lengths(step, sizes):
    """In parts of an even split, for a step that has one."""
    match step.body:
        case [Let(body=[Let(value=length)])]:
            points = itertools.product(*(range(sym.evaluate(n, sizes)) for n in step.extents))
            return [
                sym.evaluate(length, sizes | dict(zip(step.symbols, point, strict=True)))
                for point in points
            ]
    return [1] * math.prod(sym.evaluate(n, sizes) for n in step.extents)


@pytest.mark.parametrize("target", ["x86-64-v3", "x86-64-v4"])
@pytest.mark.parametrize("name", KERNELS)
def test_there_is_work_for_64_threads(name, target):
    body, shape, n = KERNELS[name]
    kernel = only_kernel(trace(body, tensor_type(*shape)), target)
    sizes = dict.fromkeys(kernel.procedure.sizes, n) | {THREADS: 64}
    lengths = task_lengths(kernel.procedure.steps[-1], sizes)
    assert len(lengths) >= 64
    assert max(lengths) - min(lengths) <= 1
    busiest = max(math.ceil(sum(lengths) / 64), *lengths)
    assert sum(lengths) / 64 / busiest > 0.65


def test_two_threads_read_the_weights_but_once():
    kernel = only_kernel(trace(dense(768), tensor_type("n", 768)), "x86-64-v3")
    sizes = dict.fromkeys(kernel.procedure.sizes, 128) | {THREADS: 2}
    assert len(task_lengths(kernel.procedure.steps[-1], sizes)) == 768 // 16
