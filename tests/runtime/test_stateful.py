"""Inputs and outputs that the VM stores."""

import gc
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import lissom
from runtime.programs import F32, R, adder, function, machine, op, param
from runtime.structures import Leaf, Node, echo


@pytest.fixture
def vm():
    swap = function("swap", [param("a"), param("b")], [op("return", [R[1], R[0]], [])], results=2)
    return machine(adder(), swap, function("nothing", [], [op("return", [], [])], results=0))


def outputs(vm):
    return [output.numpy().tolist() for output in vm.get_outputs()]


def test_a_call_without_arguments_uses_the_stored_inputs(vm):
    vm.set_input("main", [1], b=[2])
    vm.set_input("swap", {"a": 3, "b": 4})
    assert vm.run([10], [20]).numpy() == 30
    assert vm.run().numpy() == vm.invoke("main").numpy() == vm["main"]().numpy() == 3
    assert len(lissom.time_evaluator(vm["main"], repeat=2)().results) == 2
    vm.invoke_stateful("swap")
    assert outputs(vm) == [4, 3]
    with pytest.raises(lissom.InputError, match="missing input 'b'"):
        vm.run([1])


def test_inputs_are_set_one_at_a_time(vm):
    vm.set_one_input("main", "a", [1])
    with pytest.raises(lissom.InputError, match="missing input 'b'"):
        vm.run()
    vm.set_one_input("main", vm.get_input_index("b"), [2])
    assert vm.run().numpy() == 3
    vm.set_one_input("main", a=[5, 6])
    with pytest.raises(lissom.InputError, match="'b' has 1 on axis 0, but 'a' set n to 2"):
        vm.run()
    vm.set_one_input("main", b=[1, 1])
    assert vm.run().numpy().tolist() == [6, 7]
    assert (vm.get_input_index("a", "swap"), vm.get_input_index("c")) == (0, -1)


def test_invoke_stateful_stores_its_inputs_and_outputs(vm):
    vm.invoke_stateful("main", [1], [2])
    vm.run([7], [7])
    assert outputs(vm) == [[3]]
    vm.set_one_input("main", b=[10])
    vm.invoke_stateful("main")
    assert outputs(vm) == [[11]]
    vm.invoke_stateful("nothing")
    assert outputs(vm) == []


def test_there_are_no_outputs_before_a_call_or_after_a_failed_one(vm):
    for _ in range(2):
        with pytest.raises(lissom.Error, match="there are no outputs"):
            vm.get_outputs()
        vm.invoke_stateful("main", [1], [2])
        with pytest.raises(lissom.InputError):
            vm.invoke_stateful("main", [1], [2, 3])


@pytest.mark.parametrize(
    ("args", "kwargs", "expected"),
    [
        (("c", [1]), {}, "'main' has no input 'c': it takes 'a', 'b'"),
        ((2, [1]), {}, "has no input 2"),
        ((-1, [1]), {}, "has no input -1"),
        (("a",), {}, "takes a name or an index and a value"),
        ((), {"a": [1], "b": [2]}, "takes a name or an index and a value"),
        ((), {"b": [[1]]}, "input 'b' has rank 2"),
        (("b", None), {}, "input 'b' must be an array"),
    ],
)
def test_a_refused_input_changes_nothing(vm, args, kwargs, expected):
    vm.set_input("main", [1], [2])
    with pytest.raises(lissom.InputError, match=expected):
        vm.set_one_input("main", *args, **kwargs)
    with pytest.raises(lissom.InputError):
        vm.set_input("main", [5], [6, 7])
    assert vm.run().numpy() == 3


def test_stored_inputs_are_snapshots():
    vm, array = echo("tree"), np.ones(4, F32)
    vm.set_input("main", Node(Leaf(array), Leaf(array)))
    array[:] = 2
    alive = weakref.ref(array)
    del array
    gc.collect()
    assert alive() is None
    vm.run().left.value.numpy()[:] = 3
    assert vm.run().right.value.numpy().tolist() == [1] * 4


def test_threads_never_see_half_of_a_set_input(vm):
    def work(seed):
        for step in range(300):
            size = 1 + (seed + step) % 5
            vm.set_input("main", np.full(size, seed, F32), np.full(size, -seed, F32))
            assert not vm.run().numpy().any()
        return seed

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(work, range(8))) == list(range(8))
