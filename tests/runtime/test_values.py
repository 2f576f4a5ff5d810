"""What a call accepts and gives back."""

import ctypes
import gc
import sys
from collections import UserDict

import ml_dtypes
import numpy as np
import pytest

import lissom
from lissom import _core
from lissom.runtime import dtypes
from lissom.runtime.assembler import assemble
from lissom.runtime.program import Const
from runtime.programs import (
    F32,
    I64,
    SITE,
    R,
    adder,
    constant,
    function,
    identity,
    machine,
    op,
    param,
    program,
    vector,
)

BF16 = np.dtype(ml_dtypes.bfloat16)


class Exporter:
    """Offers DLPack and nothing else."""

    def __init__(self, source):
        self.source = source

    def __dlpack__(self, **options):
        return self.source.__dlpack__(**options)

    def __dlpack_device__(self):
        return self.source.__dlpack_device__()


def echo(*names):
    code = [op("return", R[: len(names)], [])]
    return machine(function("main", map(param, names), code, len(names)))


def values(results):
    return [result.numpy().item() for result in results]


def misaligned(array):
    shifted = np.zeros(array.nbytes + 1, np.uint8)[1:].view(array.dtype).reshape(array.shape)
    shifted[...] = array
    return shifted


def read_only(array):
    array.flags.writeable = False
    return array


def test_positional_values_fill_the_parameters_not_named():
    vm = echo("a", "b", "c")
    assert values(vm.run(1, 2, 3)) == [1, 2, 3]
    assert values(vm.run(2, 3, a=1)) == [1, 2, 3]
    assert values(vm.invoke("main", 1, 3, b=2, unused="ignored")) == [1, 2, 3]
    assert values(vm["main"]({"c": 3, "b": 2, "a": 1})) == [1, 2, 3]
    assert values(vm.run(UserDict(a=1, b=2), c=3)) == [1, 2, 3]


def test_masked_elements_are_refused_at_any_depth():
    row, vm = np.ma.array([1, 2], F32, mask=[False, True]), machine(identity(F32, 1, 2))
    for given in (row[None], [row], [[1, np.ma.masked]], ([row[0], row[1:].reshape(())],)):
        with pytest.raises(lissom.InputError, match="input 'x' has masked elements"):
            vm.run(given)
    assert vm.run(np.ma.array([[1, 2]], F32, mask=False)).numpy().tolist() == [[1, 2]]


@pytest.mark.parametrize("dtype", [F32, ml_dtypes.bfloat16])
def test_a_dlpack_export_has_strides(dtype):
    capsule = machine(identity(dtype, 2, 3)).run(np.ones((2, 3), dtype)).__dlpack__()
    prototype = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    tensor = prototype(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dltensor")
    strides = ctypes.POINTER(ctypes.c_int64).from_address(tensor + 32)  # in a DLTensor
    assert strides, "the pointer is null"
    assert strides[:2] == [3, 1]


def test_any_string_can_name_an_input():
    named = {"self": 1, "func_name": 2, "input:0 é": 3}
    vm = echo(*named)
    assert values(vm.run(**named)) == values(vm.invoke("main", **named)) == [1, 2, 3]


@pytest.mark.parametrize(
    ("args", "kwargs", "expected"),
    [
        ((), {}, "missing inputs 'a', 'b': 'main' takes 'a', 'b'"),
        ((1,), {"bb": 2}, "missing input 'b': 'main' takes 'a', 'b', and has no input 'bb'"),
        (({"a": 1, 7: 2},), {}, "missing input 'b': 'main' takes 'a', 'b', and has no input 7"),
        (({"a": 1},), {"a": 1}, "input 'a' is given twice"),
        (
            (1, 2),
            {"a": 3},
            "too many inputs: 'main' takes 'a', 'b', but got 2 by position and 1 by name",
        ),
    ],
)
def test_arguments_that_do_not_match_are_named(args, kwargs, expected):
    with pytest.raises(lissom.InputError) as caught:
        echo("a", "b").run(*args, **kwargs)
    assert str(caught.value) == expected


@pytest.mark.parametrize(
    ("ids", "mask", "expected"),
    [
        ((1, 16), (1, 12, 3, 1), "input 'mask' has 12 on axis 1, but 'ids' set length to 16"),
        ((1, 16), (1, 16, 4, 1), "input 'mask' has 4 on axis 2, but must have 3"),
        ((16,), (1, 16, 3, 1), "input 'ids' has rank 1 (shape [16]), but must have rank 2"),
    ],
)
def test_shapes_are_checked_on_entry(ids, mask, expected):
    params = [param("ids", F32, "batch", "length"), param("mask", F32, "batch", "length", 3, None)]
    vm = machine(function("main", params, [op("return", [R[1]], [])]))
    with pytest.raises(lissom.InputError) as caught:
        vm.run(np.zeros(ids), np.zeros(mask))
    assert str(caught.value).startswith(expected)
    assert vm.run(np.zeros((2, 0)), np.zeros((2, 0, 3, 5))).shape == (2, 0, 3, 5)


@pytest.mark.parametrize(
    "disguise",
    [
        np.asfortranarray,
        lambda x: np.repeat(x, 2, axis=1)[:, ::2],
        lambda x: x[::-1].copy()[::-1],
        lambda x: x.astype(">f4"),
        lambda x: x.astype(">f8"),
        lambda x: x.astype(np.int16),
        lambda x: x.astype(BF16),
        lambda x: x.tolist(),
        tuple,
        Exporter,
        lambda x: Exporter(np.asfortranarray(x)),
        lambda x: machine(identity(F32, 2, 3)).run(x),
        misaligned,
        read_only,
    ],
)
def test_an_input_can_come_in_any_form(disguise):
    expected = np.arange(6, dtype=F32).reshape(2, 3)
    result = machine(identity(F32, 2, 3)).run(disguise(expected.copy()))
    np.testing.assert_array_equal(result.numpy(), expected, strict=True)


def test_a_ready_array_is_not_copied_or_kept():
    code = [
        *vector(R[1], 1, I64),
        op("kernel", SITE["address_of"], [R[0]], [R[1]], []),
        op("return", [R[1]], []),
    ]
    vm = machine(function("main", [param("x", F32, None)], code))
    x = read_only(np.zeros(9, F32)[1:])
    references = sys.getrefcount(x)
    assert vm.run(x).numpy() == vm.run(Exporter(x)).numpy() == x.ctypes.data
    assert sys.getrefcount(x) == references
    assert vm.run(misaligned(x)).numpy() % 4 == 0


@pytest.mark.parametrize("source", _core.DTYPES)
@pytest.mark.parametrize("target", _core.DTYPES)
def test_a_dtype_is_converted_exactly_when_no_value_changes(source, target):
    source, target = np.dtype(source), np.dtype(target)
    vm = machine(identity(target, 1))
    samples = [0, 1, -1, 0.5, 0.1, 127, 255, 257, 2049, 2**24 + 1, 2**31, 2**53 + 1, 2**63 - 1]
    for sample in [*samples, -(2**63), 2**63, 2**64 - 1, np.inf, np.nan]:
        with np.errstate(all="ignore"):
            given = np.array([sample]).astype(source)
            # ml_dtypes casts wrongly or not at all between some of its own types.
            plain = given.astype(np.float64) if dtypes.is_extension(source) else given
            converted = given if source == target else plain.astype(target)
        before, after = given.item(), converted.item()  # Python compares ints and floats exactly
        exact = before == after or (np.isnan(before) and np.isnan(after))
        if exact or (source, target) == (np.float64, np.float32):
            result = vm.run(given)
            assert (result.dtype, result.numpy().tobytes()) == (target, converted.tobytes())
        else:
            with pytest.raises(lissom.InputError, match=f"'x' has dtype {source}, .* {target}"):
                vm.run(given)


@pytest.mark.parametrize(
    ("dtype", "value"),
    [("f2", 0.1), (BF16, 0.1), ("f4", 2**24 + 1), ("u1", 255), ("i4", 3.0), ("?", True)],
)
def test_a_python_scalar_takes_the_parameters_dtype(dtype, value):
    result = machine(identity(dtype)).run(value)
    np.testing.assert_array_equal(result.numpy(), np.array(value, dtype), strict=True)


def test_large_python_integers_stay_exact():
    assert machine(identity("u8", 2)).run([1, 2**63 + 1]).numpy().tolist() == [1, 2**63 + 1]


@pytest.mark.parametrize(
    "value",
    [None, "7", b"7", 1j, 1.5, 2**63, 2**70, np.nan, [[1], [2, 3]], np.array("a"), object(), {1}],
)
def test_a_value_that_is_no_integer_is_refused(value):
    with pytest.raises(lissom.InputError, match="input 'x'"):
        machine(identity(I64)).run(value)


@pytest.mark.parametrize("name", [*(x for x in _core.DTYPES if hasattr(np, x)), "bfloat16"])
def test_results_cross_dlpack_in_numpys_dtypes_and_bfloat16(name):
    dtype = dtypes.from_code(_core.DTYPES.index(name))
    expected = np.array([[1, 0, 1]]).astype(dtype)
    vm = machine(identity(dtype, 1, 3))
    result = vm.run(Exporter(vm.run(expected)))
    np.testing.assert_array_equal(np.asarray(result), expected, strict=True)


def test_a_tensor_shares_its_memory_unless_a_copy_is_asked_for():
    result = machine(identity(F32, 2)).run([1, 2])
    assert (result.shape, result.dtype, result.device) == ((2,), F32, lissom.cpu())
    assert repr(result) == "Tensor([1., 2.], shape=(2,), dtype=float32)"
    assert np.shares_memory(np.from_dlpack(result), result.numpy())
    assert np.shares_memory(np.asarray(result), result.numpy())
    assert not np.shares_memory(np.from_dlpack(result, copy=True), result.numpy())
    assert not np.shares_memory(np.array(result), result.numpy())


def test_results_alias_nothing_and_outlive_everything():
    code = [
        *vector(R[1], 2),
        op("kernel", SITE["add"], [R[0], Const(0)], [R[1]], [2]),
        op("return", [R[0], Const(0), R[1], R[1]], []),
    ]
    main = function("main", [param("x", F32, 2)], code, results=4)
    vm = machine(main, constants=[constant(np.array([10, 20], F32))])
    x = np.array([1, 2], F32)
    for result in vm.run(x):
        result.numpy()[:] = -1
    results = [result.numpy() for result in vm.run(x)]
    results[3] += 100
    x[:] = 0
    vm.run(x)
    del vm
    gc.collect()
    assert [result.tolist() for result in results] == [[1, 2], [10, 20], [11, 22], [111, 122]]


def test_only_public_functions_can_be_invoked():
    hidden = function("hidden", [], [op("return", [], [])], results=0, public=False)
    vm = machine(adder("sum"), hidden, function("nothing", [], hidden.code, results=0))
    assert vm.invoke("sum", [1], [2]).numpy() == 3
    assert vm.invoke("nothing") is None
    for call in (vm.run, lambda: vm["hidden"], lambda: vm.invoke(np.zeros(2))):
        with pytest.raises(lissom.InputError, match="it has 'sum', 'nothing'"):
            call()


@pytest.mark.parametrize(
    "options",
    [
        {"threads": 0},
        {"threads": 1.5},
        {"timeout": 0},
        {"timeout": np.nan},
        {"timeout": "1"},
        {"memory_limit": -1},
        {"memory_limit": 0.5},
        {"device": "cpu"},
        {"device": [lissom.Device("gpu")]},
        {"memory_cfg": "eager"},
        {"memory_cfg": {"cpu": "naive"}},
        {"exe": "model.lsm"},
    ],
)
def test_bad_options_are_errors(options):
    with pytest.raises(lissom.Error):
        lissom.VirtualMachine(**{"exe": assemble(program(adder()))} | options)


def test_a_function_and_its_stored_inputs_outlive_the_vm_and_the_executable():
    exe = assemble(program(adder()))
    vm = lissom.VirtualMachine(exe)
    vm.set_input("main", vm.run([1], [2]), [4])
    add, earlier = vm["main"], vm.run()
    del vm, exe
    gc.collect()
    assert add().numpy() == 7
    del add
    gc.collect()
    assert machine(adder()).run(earlier, earlier).numpy() == 14


@pytest.mark.parametrize(
    ("dtype", "value"), [("u1", np.datetime64(1, "s")), ("u1", np.bytes_(b"a")), ("i4", 2**31)]
)
def test_a_scalar_that_only_looks_right_is_refused(dtype, value):
    for shape in ((), (None,)):
        with pytest.raises(lissom.InputError, match="input 'x'"):
            machine(identity(dtype, *shape)).run(value)
