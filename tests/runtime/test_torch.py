"""DLPack, against a second implementation."""

import gc

import ml_dtypes
import numpy as np
import pytest

import lissom
from runtime.programs import F32, I64, SITE, R, function, identity, machine, op, param, vector

pytestmark = pytest.mark.unsanitized


@pytest.fixture(scope="module")
def torch():
    return pytest.importorskip("torch")


@pytest.mark.parametrize("name", ["bool", "int8", "int64", "float16", "bfloat16", "float32"])
def test_tensors_cross_both_ways_without_a_copy(torch, name):
    code = [
        *vector(R[1], 1, I64),
        op("kernel", SITE["address_of"], [R[0]], [R[1]], []),
        op("return", [R[1], R[0]], []),
    ]
    given = torch.tensor([[1, 0, 1]]).to(getattr(torch, name))
    vm = machine(
        function("main", [param("x", getattr(ml_dtypes, name, name), 1, 3)], code, results=2)
    )
    address, result = vm.run(given)
    assert address.numpy() == given.data_ptr()
    shared = torch.from_dlpack(result)
    assert shared.data_ptr() == result.numpy().ctypes.data
    del vm, result
    gc.collect()
    assert shared.dtype == given.dtype
    assert torch.equal(shared, given)


def test_a_strided_tensor_works_and_one_that_needs_gradients_is_named(torch):
    vm = machine(identity(F32, 3, 2))
    given = torch.arange(6.0).reshape(2, 3).T
    np.testing.assert_array_equal(vm.run(given).numpy(), given.numpy())
    with pytest.raises(lissom.InputError, match=r"input 'x' cannot be read .*detach"):
        vm.run(given.clone().requires_grad_())
