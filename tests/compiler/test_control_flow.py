import numpy as np
import pytest

from lissom.compiler.graph.control import Call
from lissom.compiler.graph.interpreter import interpret
from lissom.compiler.graph.ir import Module
from lissom.compiler.sym import Symbol
from lissom.frontend.tensors import control, shaping
from lissom.frontend.tensors.indexing import narrow
from support.graphs import compiled, executable, function, tensor_type, trace

COUNT, VECTOR = tensor_type(dtype=np.int64), tensor_type("n")


def both_engines(module):
    return compiled(module), lambda *arrays: interpret(module, arrays)


def recursive(step):
    """A module whose `main(count, x)` is `x` if `count` is 0, else `step(call, count, x)`."""

    def call(count, x):
        return count.apply(Call((x.type,), function="again"), x)

    def body(count, x):
        return control.cond(count > 0, lambda: [step(call, count, x)], lambda: [x])

    return Module((function(call, COUNT, VECTOR), function(body, COUNT, VECTOR, name="again")))


def test_recursion():
    module = recursive(lambda call, count, x: call(count - 1, x + 1) * 2)
    for run in both_engines(module):
        assert run(np.array(3), np.float32([0, 1]))[0].tolist() == [24, 32]


def test_a_tail_call_takes_no_stack():
    module = recursive(lambda call, count, x: call(count - 1, x + 1))
    assert "tail_call" in executable(module).bytecode
    assert compiled(module)(np.array(2_000_000), np.float32([5]))[0].tolist() == [2_000_005]


def test_a_call_reveals_a_size():
    def main(x):
        doubled = x.apply(Call((tensor_type("k"),), (Symbol("k"),), function="twice"))
        return doubled + 1

    twice = function(lambda x: shaping.concat([x, x], 0), tensor_type("m"), name="twice")
    for run in both_engines(Module((function(main, VECTOR), twice))):
        assert run(np.float32([1, 2]))[0].tolist() == [2, 3, 2, 3]


@pytest.mark.parametrize(("count", "expected"), [(1, [7, 9, 7, 9]), (0, [4, 5])])
def test_branches_of_different_sizes_may_hand_on_a_temporary(count, expected):
    def main(count, x):
        y = x + 2
        [z] = control.cond(count > 0, lambda: [shaping.concat([y * 2, y * 2], 0)], lambda: [y])
        return z + 1

    for run in both_engines(trace(main, COUNT, VECTOR)):
        assert run(np.array(count), np.float32([1, 2]))[0].tolist() == expected


@pytest.mark.parametrize(("reverse", "rows"), [(False, [[1], [2], [4]]), (True, [[4], [2], [3]])])
def test_a_scan_may_swap_its_states_and_repeat_its_rows(reverse, rows):
    def main(x, zero):
        def step(t, states):
            total = states[0] + narrow(x, 0, t, 1)
            return [states[1], total], [total, total, states[1]]

        return control.scan(x.tracer, x.shape[0], [zero, zero], step, reverse=reverse)[1]

    for run in both_engines(trace(main, VECTOR, tensor_type(1))):
        first, second, _ = run(np.float32([1, 2, 3]), np.float32([0]))
        assert first.tolist() == second.tolist() == rows
        assert run(np.float32([]), np.float32([0]))[0].shape == (0, 1)
