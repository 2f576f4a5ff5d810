import itertools
import operator
from dataclasses import replace

import numpy as np
import pytest

import lissom
from lissom.runtime.program import Const, Label
from runtime.programs import (
    F32,
    I64,
    SITE,
    N,
    R,
    constant,
    function,
    machine,
    op,
    param,
)

MIN, MAX = -(2**63), 2**63 - 1


def report(*values):
    """Integers cannot be results, so they leave in a message."""
    return op("fail", " ".join(f"{{{index}}}" for index in range(len(values))), values)


def message(vm, *args):
    with pytest.raises(lissom.ExecutionError) as caught:
        vm.run(*args)
    assert vm.memory_stats()["in_use_bytes"] == 0
    return str(caught.value)


def integer_main(count, *code):
    reads = [op("read_int", N[index], R[index], 0) for index in range(count)]
    return function("main", [param(f"x{index}", I64) for index in range(count)], [*reads, *code])


def private(name, objects, code, results=0, **counts):
    params = [param(f"p{index}") for index in range(objects)]
    return function(name, params, code, results, public=False, **counts)


ARITHMETIC = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "floordiv": lambda a, b: a // b if b else 0,
    "min": min,
    "max": max,
    "equal": operator.eq,
    "less": operator.lt,
}


@pytest.mark.parametrize("opcode", ARITHMETIC)
def test_arithmetic_matches_python(opcode):
    vm = machine(integer_main(2, op(opcode, N[2], N[0], N[1]), report(N[2])))
    for a, b in itertools.product([MIN, -7, -2, -1, 0, 1, 2, 7, 2**32, MAX], repeat=2):
        expected = int(ARITHMETIC[opcode](a, b))
        if MIN <= expected <= MAX:
            assert message(vm, a, b) == str(expected)
        else:
            assert "overflows" in message(vm, a, b)


def test_literals_cover_64_bits():
    vm = machine(integer_main(0, op("move_int", N[0], MIN), report(N[0], MAX, -1)))
    assert message(vm) == f"{MIN} {MAX} -1"


@pytest.mark.parametrize("dtype", ["i1", "i2", "i4", "i8", "u1", "u2", "u4"])
def test_read_int_keeps_the_sign(dtype):
    limits = np.iinfo(dtype)
    code = [op("read_int", N[0], R[0], 1), op("read_int", N[1], R[0], 2), report(N[0], N[1])]
    vm = machine(function("main", [param("x", dtype, 3)], code))
    assert message(vm, np.array([1, limits.min, limits.max], dtype)) == f"{limits.min} {limits.max}"


def test_require_formats_its_message():
    check = op("require", N[0], "{{{1}}} and {0}, not {2} or {x}", [N[0], 5])
    vm = machine(integer_main(1, check, op("return", [R[0]], [])))
    assert vm.run(3).numpy() == 3
    assert message(vm, 0) == "{5} and 0, not {2} or {x}"


def test_views_share_storage_at_their_offsets():
    code = [
        op("view", R[1], R[0], 8, [4]),
        op("view", R[1], R[1], 4, [3]),
        op("alloc_storage", R[2], 128, 0),
        op("alloc_tensor", R[3], R[2], 64, F32, [3]),
        op("kernel", SITE["add"], [R[0], R[1]], [R[3]], [3]),
        op("alloc_tensor", R[4], R[2], 68, F32, [2, 1]),
        op("view", R[5], R[0], 4000, [0, 7]),
        op("clone", R[6], R[1], 0),
        op("release", [R[1], R[2], R[3]]),
        op("return", [R[4], R[5], R[6]], []),
    ]
    vm = machine(function("main", [param("x", F32, 6)], code, results=3))
    tail, empty, copy = vm.run(np.arange(6, dtype=F32))
    assert tail.numpy().tolist() == [[5], [7]]
    assert empty.numpy().shape == (0, 7)
    assert copy.numpy().tolist() == [3, 4, 5]


@pytest.mark.parametrize(
    ("instruction", "expected"),
    [
        (op("move", R[3], R[4]), "register r4 is empty"),
        (op("dim", N[0], R[0], 1), "rank 1 has no axis 1"),
        (op("dim", N[0], R[1], 0), "expected a tensor, but found storage"),
        (op("read_int", N[0], R[0], 0), "cannot read an integer from a tensor of float32"),
        (op("read_int", N[0], Const(0), 2), "element 2 is out of range [0, 2)"),
        (op("read_int", N[0], Const(0), -1), "element -1 is out of range"),
        (op("read_int", N[0], Const(0), 1), "overflows"),
        (op("alloc_storage", R[3], -1, 0), "cannot allocate -1 bytes"),
        (op("alloc_storage", R[3], MAX, 0), "out of memory"),
        (op("alloc_tensor", R[3], R[1], 4, F32, [16]), "64 bytes at offset 4 do not fit"),
        (op("alloc_tensor", R[3], R[1], -4, F32, [1]), "do not fit"),
        (op("alloc_tensor", R[3], R[1], 2, F32, [1]), "not aligned"),
        (op("alloc_tensor", R[3], R[1], 0, F32, [0, -1]), "cannot have the shape [0, -1]"),
        (op("alloc_tensor", R[3], R[1], 0, F32, [2**31, 2**31]), "cannot have the shape"),
        (op("view", R[3], R[0], 4, [4]), "do not fit"),
        (op("kernel", SITE["add"], [R[0], R[0]], [R[0]], [4]), "would write to an input"),
        (op("append", R[3], R[0], R[0], 1), "rank 1 has no axis 1"),
        (op("append", R[3], R[0], Const(0), 0), "cannot be appended to float32 [4]"),
        (op("append", R[3], R[0], R[2], 0), "expected a tensor"),
        (op("with_room", R[3], R[0], 2), "rank 1 has no axis 2"),
        (op("reserve", R[3], R[0], 1, 0, 4), "rank 1 has no axis 1"),
        (op("reserve", R[3], R[0], 0, 0, 3), "cannot have the shape [3]"),
        (op("trim", R[3], R[0], 0, 3), "was not reserved for 3 steps"),
        (op("unshare", R[3], R[1], 0), "expected a tensor"),
        (op("field", R[3], R[2], 1), "field 1 is out of range [0, 1)"),
        (op("tag", N[0], R[0]), "expected a record"),
        (op("call_closure", R[2], [], [], [], []), "expected a closure"),
        (op("construct", R[3], 0, [R[1], R[4]]), "register r4 is empty"),
        (op("return", [R[2]], []), "gave a record, not a tensor"),
    ],
)
def test_a_run_time_fault_is_an_error_that_leaks_nothing(instruction, expected):
    code = [
        op("alloc_storage", R[1], 64, 0),
        op("construct", R[2], 0, [R[1]]),
        instruction,
        op("return", [R[0]], []),
    ]
    integers = constant(np.array([1, 2**63], np.uint64))
    vm = machine(function("main", [param("x", F32, 4)], code), constants=[integers])
    assert expected in message(vm, np.zeros(4, F32))


@pytest.mark.parametrize(
    ("status", "expected"),
    [
        (1, "got 8 and -9 (in nodes 'a', 'b', 'c' and 2 more)"),
        (2, "b saw -9 {in} {2}"),
        (3, "a kernel failed with the unknown status 3 (in nodes 'a', 'b', 'c' and 2 more)"),
    ],
)
def test_a_kernel_status_names_its_cause_and_nodes(status, expected):
    launch = op("kernel", SITE["give_status"], [], [], [N[0], 8, -9])
    vm = machine(integer_main(1, launch, op("return", [R[0]], [])))
    assert message(vm, status) == expected
    assert vm.run(0).numpy() == 0


def triangle():
    """n + (n - 1) + ... + 1, by plain recursion, as function 1."""
    code = [
        op("branch", N[0], Label(2), Label(1)),
        op("return", [], [0]),
        op("sub", N[1], N[0], 1),
        op("call", 1, [], [N[1]], [], [N[1]]),
        op("add", N[0], N[0], N[1]),
        op("return", [], [N[0]]),
    ]
    return private("triangle", 0, code, int_params=1, int_results=1)


def test_recursion_is_deep_but_limited():
    vm = machine(integer_main(1, op("call", 1, [], [N[0]], [], [N[1]]), report(N[1])), triangle())
    assert "'triangle' passed the limit of 2000000 nested calls" in message(vm, -1)
    assert message(vm, 10**6) == str(10**6 * (10**6 + 1) // 2)


def test_mutual_tail_calls_run_in_constant_space():
    def parity(name, answer, other, spare):
        code = [
            op("branch", N[0], Label(2), Label(1)),
            report(answer),
            op("move", spare, R[0]),
            op("sub", N[0], N[0], 1),
            op("tail_call", other, [spare], [N[0]]),
        ]
        return private(name, 1, code, results=1, int_params=1)

    main = integer_main(1, op("tail_call", 1, [R[0]], [N[0]]))
    vm = machine(main, parity("even", 1, 2, R[1]), parity("odd", 0, 1, R[6]), memory_limit=4096)
    assert [message(vm, count) for count in (3_000_000, 7)] == ["1", "0"]


def test_a_tail_call_can_permute_its_own_parameters():
    swap = [
        op("branch", N[0], Label(2), Label(1)),
        op("return", [R[0], R[1]], []),
        op("sub", N[0], N[0], 1),
        op("tail_call", 1, [R[1], R[0]], [N[0]]),
    ]
    start = [op("call", 1, [R[0], R[1]], [3], [R[0], R[1]], []), op("return", [R[0], R[1]], [])]
    vm = machine(
        function("main", [param("a"), param("b")], start, 2),
        private("swap", 2, swap, 2, int_params=1),
    )
    assert [result.numpy() for result in vm.run(1, 2)] == [2, 1]


def test_closures_pass_what_they_captured_first():
    target = [op("sub", N[0], N[0], N[1]), op("return", [R[1], R[0]], [N[0]])]
    relay = [op("tail_call_closure", R[0], [R[1]], [3])]
    start = [
        op("closure", R[2], 1, [R[0]], [10]),
        op("closure", R[3], 2, [R[2]], []),
        op("call_closure", R[3], [R[1]], [], [R[4], R[5]], [N[0]]),
        op("equal", N[0], N[0], 7),
        op("require", N[0], "wrong order", []),
        op("return", [R[4], R[5]], []),
    ]
    main = function("main", [param("a"), param("b")], start, 2)
    others = (
        private("target", 2, target, 2, int_params=2, int_results=1),
        private("relay", 2, relay, 2, int_results=1),
    )
    assert [result.numpy() for result in machine(main, *others).run(1, 2)] == [2, 1]

    start[0] = op("closure", R[2], 1, [], [10])
    vm = machine(replace(main, code=tuple(start)), *others)
    assert "'target' is called with the wrong number of values" in message(vm, 1, 2)


def test_append_and_with_room_still_serve_older_files():
    code = [
        op("append", R[2], R[0], R[1], 1),
        op("append", R[2], R[2], R[1], 1),
        op("append", R[2], R[2], R[1], 1),
        op("with_room", R[3], R[2], 1),
        op("return", [R[2], R[3]], []),
    ]
    params = [param("x", F32, 2, 3), param("y", F32, 2, 1)]
    x, y = np.arange(6, dtype=F32).reshape(2, 3), np.array([[7], [8]], F32)
    joined, whole = machine(function("main", params, code, results=2)).run(x, y)
    assert whole.shape[1] > 6
    for result in (joined.numpy(), whole.numpy()[:, :6]):
        np.testing.assert_array_equal(result, np.hstack([x, y, y, y]))
