"""Results that are written in place, on the device."""

import numpy as np
import pytest

import lissom
from compiler import test_buffers as cases
from ort_interface import test_shared_buffers as caches
from support.onnx_models import assert_same, engine_of, onnx_runtime, parse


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
