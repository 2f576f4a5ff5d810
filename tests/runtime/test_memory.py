import resource

import numpy as np
import pytest

import lissom
from runtime.programs import F32, I64, SITE, N, R, adder, function, machine, op, param, vector

MB = 1 << 20


def with_arena():
    """3x, with an intermediate in an arena eight times the result's size."""
    code = [
        op("dim", N[0], R[0], 0),
        op("mul", N[1], N[0], 32),
        op("alloc_storage", R[1], N[1], 0),
        op("alloc_tensor", R[1], R[1], 0, F32, [N[0]]),
        op("kernel", SITE["add"], [R[0], R[0]], [R[1]], [N[0]]),
        *vector(R[2], N[0]),
        op("kernel", SITE["add"], [R[0], R[1]], [R[2]], [N[0]]),
        op("return", [R[2]], []),
    ]
    return function("main", [param("x", F32, "n")], code)


@pytest.mark.parametrize("order", [np.sort, np.asarray])
def test_memory_levels_off_at_what_the_largest_call_needs(order):
    vm = machine(with_arena())
    x = np.ones(400_000, F32)
    for size in order(np.random.default_rng(0).integers(0, x.size, 1500)):
        vm.run(x[:size])
    stats = vm.memory_stats()
    assert stats["in_use_bytes"] == 0
    assert stats["reserved_bytes"] <= stats["peak_bytes"] + 6 * MB
    assert stats["device_allocations"] < 50


def test_a_warm_call_asks_the_system_for_nothing():
    vm = machine(with_arena())
    x = np.ones(MB, F32)

    def activity():
        for size in (MB, 100, MB // 2, 5000) * 5:
            vm.run(x[:size])
        faults = resource.getrusage(resource.RUSAGE_THREAD).ru_minflt
        return np.array([vm.memory_stats()["device_allocations"], faults])

    activity()
    before = activity()
    allocations, faults = activity() - before
    assert allocations == 0
    assert faults < 5  # Python's own heap may take a page


@pytest.mark.parametrize("memory_cfg", ["pooled", "naive"])
def test_live_results_are_aligned_and_never_overlap(memory_cfg):
    vm = machine(with_arena(), memory_cfg=memory_cfg)
    random = np.random.default_rng(1)
    live = {}
    for step in range(2000):
        slot = random.integers(30)
        if slot in live:
            result, expected = live.pop(slot)
            assert (result == expected).all()
        result = vm.run(np.full(int(2 ** random.uniform(0, 17)), step, F32)).numpy()
        assert result.ctypes.data % 64 == 0
        live[slot] = result, 3 * step
        if step % 97 == 0:
            vm.trim()
    del result
    live.clear()
    vm.trim()
    assert vm.memory_stats()["reserved_bytes"] == 0


def test_kept_results_do_not_each_pin_an_arena():
    vm = machine(with_arena())
    kept = [vm.run(np.ones(MB // 4, F32)) for _ in range(40)]
    assert vm.memory_stats()["reserved_bytes"] <= (len(kept) + 24) * MB


def test_a_small_result_is_copied_out_of_large_storage():
    code = [
        op("alloc_storage", R[0], MB, 0),
        op("alloc_tensor", R[0], R[0], 64, I64, [1]),
        op("return", [R[0]], []),
    ]
    vm = machine(function("main", [], code))
    result = vm.run()
    assert vm.memory_stats()["in_use_bytes"] == result.numpy().nbytes


def test_the_naive_allocator_keeps_nothing():
    vm = machine(adder(), memory_cfg={lissom.cpu(): "naive"})
    for _ in range(3):
        vm.run([1], [2])
    stats = vm.memory_stats()
    assert (stats["reserved_bytes"], stats["device_allocations"]) == (0, 3)
