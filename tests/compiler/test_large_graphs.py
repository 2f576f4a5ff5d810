"""Graphs that would make one kernel, or its indices, grow without bound."""

import numpy as np

from lissom.frontend.tensors import activations, shaping
from lissom.frontend.tensors.tensor import constant
from support.graphs import assert_matches_interpreter, compiled, executable, tensor_type, trace


def test_a_long_chain_of_reshuffles():
    def body(x):
        for _ in range(40):
            x = activations.relu(shaping.view(shaping.transpose(x, [1, 0]), x.shape))
        return x

    module = trace(body, tensor_type("n", 6))
    assert_matches_interpreter(module, compiled(module), n=7)


def test_a_concatenation_of_many_pieces_shares_its_kernels():
    def body(x):
        weights = np.arange(1100 * 4, dtype=np.float32).reshape(-1, 1, 4)
        return shaping.concat([x * constant(x.tracer, row) for row in weights], 1)

    module = trace(body, tensor_type("n", 4))
    assert len(executable(module).primitive_ops) < 40
    assert_matches_interpreter(module, compiled(module), n=3)
