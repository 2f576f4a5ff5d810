"""Random graphs, made to tempt fusion: compiled code and every pass against the interpreter."""

import os
import random

import numpy as np
import pytest

from lissom.compiler import pipeline, sym
from lissom.compiler.graph.interpreter import interpret
from lissom.compiler.graph.text import module_text
from lissom.compiler.loop.scalar import Fn
from lissom.compiler.ops import Conv, Pad, Pool, Window
from lissom.frontend.tensors import activations, arithmetic, indexing, norms, reductions, shaping
from lissom.frontend.tensors.linear import matmul
from lissom.frontend.tensors.tensor import constant
from support.graphs import assert_matches_interpreter, compiled, tensor_type, trace
from support.onnx_models import compilation

SIZES = [1, 2, 3, 8, 16, 17, 40, "a", "b"]
GRAPHS = int(os.environ.get("LISSOM_TEST_GRAPHS", "12"))
"""For each vector width."""


class Grower:
    def __init__(self, rng, inputs):
        self.rng, self.values = rng, list(inputs)
        self.numbers = np.random.default_rng(rng.randrange(2**32))

    def weights(self, like, *shape):
        scale = max(np.prod(shape[:-1]), 1) ** -0.5
        return constant(like.tracer, self.numbers.standard_normal(shape) * scale, like.dtype)

    def axis(self, x):
        return self.rng.choice([x.rank - 1, self.rng.randrange(x.rank)])

    def unary(self, x):
        return self.rng.choice([activations.relu, activations.tanh, abs, lambda x: x * 0.5])(x)

    def binary(self, x):
        def fits(y):
            return y.rank == x.rank and all(
                q in (1, p) for p, q in zip(x.shape, y.shape, strict=True)
            )

        y = self.rng.choice([y for y in self.values if fits(y)])
        return self.rng.choice([x + y, y - x, x * activations.tanh(y), arithmetic.maximum(x, y)])

    def bias(self, x):
        shape = [n if isinstance(n, int) and self.rng.random() < 0.5 else 1 for n in x.shape]
        return x + self.weights(x, *shape)

    def transpose(self, x):
        return shaping.transpose(x, self.rng.sample(range(x.rank), x.rank))

    def reshape(self, x):
        at = self.rng.randrange(x.rank)
        if sym.mod(x.shape[at], 2) == 0 and x.rank < 4:
            halves = self.rng.sample([2, sym.floordiv(x.shape[at], 2)], 2)
            return shaping.view(x, (*x.shape[:at], *halves, *x.shape[at + 1 :]))
        merged = sym.product(x.shape[at : at + 2])
        return shaping.view(x, (*x.shape[:at], merged, *x.shape[at + 2 :]))

    def slice(self, x):
        bounds = self.rng.choice([(1, 99, 1), (0, -1, 2), (-1, -99, -1), (0, 9, 1)])
        return indexing.slice_axis(x, self.axis(x), *bounds)

    def concat(self, x):
        return shaping.concat(
            [x, self.rng.choice([y for y in self.values if y.shape == x.shape])], self.axis(x)
        )

    def pad(self, x):
        before, after = ([self.rng.choice([0, 0, 1, 9]) for _ in x.shape] for _ in range(2))
        return x.apply(Pad(tuple(before), tuple(after), 0.25))

    def gather(self, x):
        axis = self.axis(x)
        if not isinstance(size := x.shape[axis], int) or size == 0:
            return x
        return indexing.take(x, constant(x.tracer, self.numbers.integers(-size, size, 9)), axis)

    def reduce(self, x):
        axes = sorted({self.axis(x), self.axis(x)})
        total = activations.tanh(reductions.total(x, axes) * 0.125)
        return self.rng.choice([total, x - total])

    def softmax(self, x):
        return norms.softmax(x, self.axis(x))

    def dense(self, x):
        if not isinstance(x.shape[-1], int) or x.rank < 2:
            return x
        return matmul(x, self.weights(x, x.shape[-1], self.rng.choice([1, 5, 16, 24, 70])))

    def attention(self, x):
        if x.rank < 2:
            return x
        scores = matmul(activations.tanh(x), shaping.move_axis(x, x.rank - 1, x.rank - 2)) * 0.125
        return matmul(self.rng.choice([self.softmax, activations.tanh])(scores), x * 0.25)

    def window(self, x):
        if x.rank < 3 or not isinstance(channels := x.shape[-1], int) or channels == 0:
            return x
        taps, strides, dilations = (
            tuple(self.rng.choice(choices) for _ in x.shape[2:])
            for choices in ([1, 2, 3], [1, 1, 2], [1, 1, 2])
        )
        reach = [(t - 1) * d + 1 for t, d in zip(taps, dilations, strict=True)]
        before = tuple(self.rng.randrange(r) for r in reach)
        after = tuple(r - 1 - b for r, b in zip(reach, before, strict=True))
        window = Window(taps, strides, dilations, before, after)
        groups = self.rng.choice([0, 1, 1, channels, 2 - channels % 2])
        if groups == 0:
            return x.apply(Pool(Fn.ADD, window))
        outputs = groups * (1 if groups == channels else self.rng.choice([3, 16]))
        return x.apply(Conv(window, groups), self.weights(x, *taps, channels // groups, outputs))

    def grow(self):
        steps = [self.unary, self.binary, self.binary, self.bias, self.transpose, self.reshape]
        steps += [self.slice, self.concat, self.pad, self.gather, self.reduce, self.softmax]
        steps += [self.dense, self.attention, self.window]
        for _ in range(self.rng.randint(3, 9)):
            x = self.values[-1] if self.rng.random() < 0.8 else self.rng.choice(self.values)
            y = self.rng.choice(steps)(x)
            size = y.type.size
            if sym.evaluate(size, dict.fromkeys(sym.symbols(size), 19)) < 200_000:
                self.values.append(y)
        return [self.values[-1], *self.rng.sample(self.values, self.rng.randrange(2))]


def random_graph(seed):
    rng = random.Random(seed)
    input_type = tensor_type(*(rng.choice(SIZES) for _ in range(rng.randint(1, 4))))
    return trace(lambda *inputs: Grower(rng, inputs).grow(), input_type, input_type)


@pytest.mark.parametrize("number", range(GRAPHS))
def test_compiled(number, any_width):
    module = random_graph(f"{any_width} {number}")
    print(module_text(compilation(module).graph()))
    run = compiled(module, any_width)
    for a, b in ((1, 1), (7, 19), (16, 2), (0, 3)):
        assert_matches_interpreter(module, run, 3e-4, a=a, b=b)


@pytest.mark.parametrize("number", range(60))
def test_every_pass(number):
    module = random_graph(number)
    for stage in pipeline.GRAPH_STAGES:
        changed = compilation(module).graph(stage)
        assert_matches_interpreter(module, lambda *xs, m=changed: interpret(m, xs), a=5, b=9)
