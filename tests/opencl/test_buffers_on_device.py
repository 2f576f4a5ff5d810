"""Results that are written in place, on the device."""

import numpy as np
import pytest

import lissom
from compiler import test_buffers as cases
from ort_interface import test_shared_buffers as caches
from support.onnx_models import assert_same, engine_of, onnx_runtime, parse


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(2))
def test_random_writes(seed):
    cases.check_random_writes(seed, "opencl")


def test_producers_write_into_a_concatenation():
    model, feed = cases.concatenation("split"), {"x": cases.normal(2, 16, 5, 7)}
    assert_same(engine_of(lissom.compile(model, "opencl"))(feed), onnx_runtime(model)(feed), 1e-4)


def test_a_loop_writes_its_rows_in_place():
    vm, x = lissom.VirtualMachine(lissom.compile(cases.rows, "opencl")), cases.normal(256)
    table = vm.run(x, 200).numpy()
    assert_same([table], [cases.rows(x, 200)], 1e-4)
    assert cases.peak_bytes(vm) < 1.2 * table.nbytes


@pytest.mark.slow
def test_a_donated_cache_is_updated_where_it_lies():
    model = parse(caches.GROUP_QUERY)
    vm, names = lissom.VirtualMachine(lissom.compile(model, "opencl")), ("keys", "values")
    expected = [np.zeros((1, 2, 4096, 16), np.float32)] * 2
    ours = [lissom.to_device(x, vm.devices[-1]) for x in expected]
    for count, length in ((3, 3), (1, 4)):
        feed = caches.tokens(1, count, [length])
        y, *ours = vm.run(feed | dict(zip(names, map(lissom.donate, ours), strict=True)))
        z, *expected = onnx_runtime(model)(feed | dict(zip(names, expected, strict=True)))
        assert_same([x.numpy() for x in (y, *ours)], [z, *expected], 1e-4)
    assert cases.peak_bytes(vm) < expected[0].nbytes / 8


def test_a_scatter_updates_a_cache_on_the_device():
    exe = lissom.compile(parse(caches.TENSOR_SCATTER, 24), "opencl")
    vm, expected = lissom.VirtualMachine(exe), caches.normal(3, 2, 4096, 16)
    cache, new = lissom.to_device(expected, vm.devices[-1]), caches.normal(3, 2, 1, 16)
    downloaded = vm.memory_stats()["downloaded_bytes"]
    cache = vm.run(lissom.donate(cache), new, [3, 70, 4095])
    assert vm.memory_stats()["downloaded_bytes"] - downloaded < 1024
    assert cases.peak_bytes(vm) < expected.nbytes / 8
    with pytest.raises(lissom.ExecutionError, match="index 4096 is out of range"):
        vm.run(cache, new, [0, 4096, 0])
    expected[range(3), :, [3, 70, 4095]] = new[:, :, 0]
    assert_same([cache.numpy()], [expected], 0)
