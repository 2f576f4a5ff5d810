"""Timeouts, cancellation, Ctrl-C and memory limits. The work here never ends by itself."""

import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager

import numpy as np
import pytest

import lissom
from lissom.runtime.program import Label
from runtime.programs import F32, I64, SITE, N, R, adder, function, machine, op, param, vector

MB = 1 << 20
RETURN = op("return", [], [])
HOLD = op("alloc_storage", R[0], MB, 0)

# The bodies of function 1, which takes an integer. The stack stays shallow in all of them.
ENDLESS = {
    "jump": [HOLD, op("jump", Label(1))],
    "branch": [HOLD, op("branch", 1, Label(1), Label(1))],
    "tail call": [HOLD, op("tail_call", 1, [], [N[0]])],
    "closure": [op("closure", R[0], 1, [], [N[0]]), op("tail_call_closure", R[0], [], [])],
    "recursion": [
        op("branch", N[0], Label(2), Label(1)),
        RETURN,
        op("sub", N[0], N[0], 1),
        *[op("call", 1, [], [N[0]], [], [])] * 2,
        RETURN,
    ],
    "one kernel": [HOLD, op("kernel", SITE["spin"], [], [], [1, 2**40, 2**40 * 1000]), RETURN],
    "one kernel of short loops": [op("kernel", SITE["spin"], [], [], [2**60, 2, 2000]), RETURN],
}

GREEDY = {
    "one block": [op("alloc_storage", R[0], 9 * MB, 0), RETURN],
    "many blocks": [
        op("construct", R[0], 0, []),
        op("alloc_storage", R[1], 1000, 0),
        op("construct", R[0], 1, [R[1], R[0]]),
        op("jump", Label(1)),
    ],
    "records": [
        op("construct", R[0], 0, []),
        op("construct", R[0], 1, [R[0]]),
        op("jump", Label(1)),
    ],
    "frames": [op("call", 1, [], [N[0]], [], []), RETURN],
}

endless_work = pytest.mark.parametrize("body", ENDLESS.values(), ids=ENDLESS)


def runaway(body, **options):
    """`main` runs `body` under 10,000 frames, and `add` is an ordinary function."""
    descend = [
        op("branch", N[0], Label(2), Label(1)),
        op("tail_call", 1, [], [1000]),
        op("sub", N[0], N[0], 1),
        op("call", 2, [], [N[0]], [], []),
        RETURN,
    ]
    return machine(
        function("main", [], [op("tail_call", 2, [], [10_000])], results=0),
        function("body", [], body, results=0, int_params=1, public=False),
        function("descend", [], descend, results=0, int_params=1, public=False),
        adder("add"),
        **options,
    )


def assert_clean_and_usable(vm):
    stats = vm.memory_stats()
    assert (stats["in_use_bytes"], stats["reserved_bytes"]) == (0, 0)
    assert vm.invoke("add", [1], [2]).numpy() == 3


@contextmanager
def signal_soon(number, handler):
    previous = signal.signal(number, handler)
    timer = threading.Timer(0.05, os.kill, [os.getpid(), number])
    try:
        timer.start()
        yield
    finally:
        timer.join()
        signal.signal(number, previous)


@endless_work
@pytest.mark.parametrize("threads", [1, 2])
def test_a_timeout_ends_the_call(body, threads):
    vm = runaway(body, timeout=0.02, threads=threads)
    with pytest.raises(lissom.TimeLimitError, match=r"^the call passed its timeout of 0\.02 s$"):
        vm.run()
    assert_clean_and_usable(vm)


@endless_work
def test_cancel_ends_every_running_call_and_no_later_one(body):
    vm = runaway(body)
    with ThreadPoolExecutor(3) as pool:
        calls = [pool.submit(vm.run) for _ in range(3)]
        while wait(calls, timeout=0.02).not_done:
            vm.cancel()
    assert all(isinstance(call.exception(), lissom.CancelledError) for call in calls)
    assert_clean_and_usable(vm)


def test_cancelling_an_idle_vm_does_nothing():
    vm = runaway([op("kernel", SITE["spin"], [], [], [1000, 2, 2000]), RETURN])
    vm.cancel()
    assert vm.run() is None


@endless_work
def test_ctrl_c_ends_the_call(body):
    vm = runaway(body)
    with pytest.raises(KeyboardInterrupt), signal_soon(signal.SIGINT, signal.default_int_handler):
        vm.run()
    assert_clean_and_usable(vm)


def test_a_signal_handler_may_use_the_vm_in_the_middle_of_a_kernel():
    vm, sums = runaway(ENDLESS["one kernel"]), []

    def handler(number, frame):
        sums.append(vm.invoke("add", [1], [2]).numpy().item())
        vm.cancel()

    with pytest.raises(lissom.CancelledError), signal_soon(signal.SIGUSR1, handler):
        vm.run()
    assert sums == [3]


@pytest.mark.parametrize("body", GREEDY.values(), ids=GREEDY)
@pytest.mark.parametrize("memory_cfg", ["pooled", "naive"])
def test_a_memory_limit_ends_the_call(body, memory_cfg):
    vm = runaway(body, memory_limit=8 * MB, memory_cfg=memory_cfg)
    with pytest.raises(lissom.MemoryLimitError, match=f"memory limit of {8 * MB} bytes"):
        vm.run()
    assert vm.memory_stats()["peak_bytes"] <= 8 * MB
    assert_clean_and_usable(vm)


def test_the_memory_limit_is_on_what_one_call_holds_at_once():
    code = [
        op("dim", N[0], R[0], 0),
        op("move_int", N[1], 50),
        op("move", R[1], R[0]),
        *vector(R[2], N[0]),
        op("kernel", SITE["add"], [R[0], R[1]], [R[2]], [N[0]]),
        op("move", R[1], R[2]),
        op("sub", N[1], N[1], 1),
        op("branch", N[1], Label(3), Label(10)),
        op("return", [R[1]], []),
    ]
    vm = machine(function("main", [param("x", F32, "n")], code), memory_limit=2 * MB + 4096)
    kept = [vm.run(np.ones(MB // 4, F32)) for _ in range(4)]
    assert all((result.numpy() == 51).all() for result in kept)
    with pytest.raises(lissom.MemoryLimitError):
        vm.run(np.ones(MB // 3, F32))


def test_copying_a_result_counts_against_the_memory_limit():
    echo = function("main", [param("x", I64, None)], [op("return", [R[0]], [])])
    with pytest.raises(lissom.MemoryLimitError):
        machine(echo, memory_limit=MB).run(np.zeros(MB, I64))
