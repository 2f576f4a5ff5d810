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


def test_a_negated_view_is_read_as_its_values(torch):
    vm, given = machine(identity(F32, 1)), torch.tensor([1 + 2j]).conj().imag
    vm.set_input("main", given)
    for result in (vm.run(given), vm.run(), lissom.to_device(given, lissom.cpu())):
        assert result.numpy().tolist() == [-2]


def without_plain_memory(torch):
    from torch._subclasses.fake_tensor import FakeTensorMode
    from torch.testing._internal.two_tensor import TwoTensor

    x, longer, freed = torch.ones(2), torch.ones(3), torch.ones(3)
    freed_view = freed[1:]
    freed.untyped_storage().resize_(0)
    yield from (TwoTensor(x, x), TwoTensor(longer, longer)[1:], [TwoTensor(x[0], x[0])] * 2)
    yield from (x.to_sparse(), x.to("meta"), FakeTensorMode().from_tensor(x))
    yield from (freed_view, torch._efficientzerotensor(2), torch._to_functional_tensor(x))
    yield torch.tensor([1j, 2j]).conj()


def test_a_tensor_without_plain_memory_is_refused(torch):
    vm = machine(identity(F32, 2))
    for given in without_plain_memory(torch):
        with pytest.raises(lissom.InputError, match=r"^input 'x' "):
            vm.run(given)
        with pytest.raises(lissom.InputError, match=r"^the value "):
            lissom.to_device(given, lissom.cpu())
    assert vm.run(torch.nn.Parameter(torch.ones(2), requires_grad=False)).numpy().tolist() == [1, 1]


def test_a_strided_tensor_works_and_one_that_needs_gradients_is_named(torch):
    vm = machine(identity(F32, 3, 2))
    given = torch.arange(6.0).reshape(2, 3).T
    np.testing.assert_array_equal(vm.run(given).numpy(), given.numpy())
    with pytest.raises(lissom.InputError, match=r"input 'x' cannot be read .*detach"):
        vm.run(given.clone().requires_grad_())
