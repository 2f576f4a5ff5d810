import resource
from pathlib import Path

import numpy as np
import onnx
import pytest

import lissom
from lissom.runtime.program import Const, Label
from runtime.programs import (
    F32,
    I64,
    SITE,
    N,
    R,
    adder,
    constant,
    function,
    machine,
    op,
    param,
    vector,
)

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


@pytest.mark.unsanitized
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


def resident_bytes():
    return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize()


@pytest.fixture(scope="module")
def attention():
    return lissom.compile(
        onnx.parser.parse_model("""
        <ir_version: 10, opset_import: ["": 20]>
        attention (float[batch, n, 16] x) => (float[batch, n, 16] y, float[batch, n, 16] z) {
            keys = Transpose<perm = [0, 2, 1]>(x)
            scores = MatMul(x, keys)
            weights = Softmax(scores)
            y = MatMul(weights, x)
            z = MatMul(scores, y)
        }""")
    )


@pytest.mark.unsanitized
def test_a_compiled_model_levels_off_over_5000_shapes(attention):
    vm, once = (lissom.VirtualMachine(attention, threads=1) for _ in range(2))
    x = np.ones(4 * 200 * 16, F32)
    once.run(x.reshape(4, 200, 16))
    random = np.random.default_rng(0)

    def resident_after(calls):
        for batch, n in random.integers(1, [5, 201], (calls, 2)):
            vm.run(x[: batch * n * 16].reshape(batch, n, 16))
        return resident_bytes()

    early = resident_after(1000)
    assert resident_after(4000) - early < 2 * MB
    assert vm.memory_stats()["peak_bytes"] <= once.memory_stats()["peak_bytes"]
    assert vm.memory_stats()["reserved_bytes"] <= once.memory_stats()["reserved_bytes"] + MB


@pytest.mark.unsanitized
def test_a_warm_call_allocates_only_its_outputs(attention):
    vm, x = lissom.VirtualMachine(attention), np.ones((1, 64, 16), F32)
    kept = [vm.run(x)]
    before = vm.memory_stats()
    kept += [vm.run(x) for _ in range(10)]
    grown = {name: value - before[name] for name, value in vm.memory_stats().items()}
    assert grown["allocations"] > 20  # the arena too, from the reserve
    assert (grown["device_allocations"], grown["object_allocations"]) == (20, 0)
    assert grown["reserved_bytes"] == grown["in_use_bytes"] == 20 * x.nbytes


def counted(loop, start, **options):
    """`main(count)` makes R[1] with `start`, and hands it to `loop` with the count."""
    code = [op("read_int", N[0], R[0], 0), start, op("tail_call", 1, [R[1]], [N[0]])]
    main = function("main", [param("count", I64)], code)
    private = function("loop", [param("state")], loop, int_params=1, public=False)
    return machine(main, private, constants=[constant(np.ones(1, F32))], **options)


def test_ten_million_iterations_run_in_constant_memory():
    loop = [
        op("branch", N[0], Label(2), Label(1)),
        op("return", [R[0]], []),
        *vector(R[1], 1),
        op("kernel", SITE["add"], [R[0], Const(0)], [R[1]], [1]),
        op("sub", N[0], N[0], 1),
        op("tail_call", 1, [R[1]], [N[0]]),
    ]
    vm = counted(loop, op("move", R[1], Const(0)), memory_limit=4096)
    assert vm.run(10**7).numpy() == 10**7 + 1
    stats = vm.memory_stats()
    assert (stats["allocations"], stats["device_allocations"]) == (10**7, 2)
    assert stats["object_allocations"] < 20


def list_folder():
    """Builds a list of new tensors, then sums it while its head is still held."""
    loop = [
        op("clone", R[1], Const(0), 0),
        op("construct", R[0], 1, [R[1], R[0]]),
        op("sub", N[0], N[0], 1),
        op("branch", N[0], Label(0), Label(4)),
        op("field", R[2], R[0], 1),
        op("tag", N[1], R[2]),
        op("branch", N[1], Label(8), Label(7)),
        op("return", [R[1]], []),
        op("field", R[3], R[2], 0),
        op("field", R[2], R[2], 1),
        *vector(R[4], 1),
        op("kernel", SITE["add"], [R[1], R[3]], [R[4]], [1]),
        op("move", R[1], R[4]),
        op("jump", Label(5)),
    ]
    return counted(loop, op("construct", R[1], 0, []))


def test_a_list_of_a_million_tensors_is_built_folded_and_freed():
    vm = list_folder()
    assert vm.run(10**6).numpy() == 10**6
    assert vm.memory_stats()["in_use_bytes"] == 0


@pytest.mark.unsanitized
def test_trim_gives_a_long_lists_memory_back_to_the_system():
    vm = list_folder()
    vm.trim()
    before = resident_bytes()
    vm.run(500_000)
    vm.trim()
    assert resident_bytes() - before < 30 * MB  # of some 200 at the peak
