"""`OrtValue`, sparse tensors, and the binding of a session's inputs and outputs."""

import gc
import importlib

import ml_dtypes
import numpy as np
import pytest
from onnx import TensorProto, helper

import lissom
import lissom.onnxruntime as ours
from support.onnx_models import assert_same
from support.session_models import SIGNS, X, identity, serialised

DTYPES = [*map(np.dtype, "?bBhHiIlLefd")]


def onnx_name(dtype):
    return TensorProto.DataType.Name(helper.np_dtype_to_tensor_dtype(dtype)).lower()


@pytest.fixture
def session(ort, options):
    return ort.InferenceSession(SIGNS, options)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_a_value_shares_its_arrays_memory(ort, dtype):
    array, code = abs(X).astype(dtype), helper.np_dtype_to_tensor_dtype(dtype)
    value = ort.OrtValue.ortvalue_from_numpy(array)
    assert (value.shape(), value.element_type(), value.device_name()) == ([2, 4], code, "cpu")
    assert value.data_type() == f"tensor({onnx_name(dtype)})"
    assert (value.data_ptr(), value.tensor_size_in_bytes()) == (array.ctypes.data, array.nbytes)
    assert (value.is_tensor(), value.has_value()) == (True, True)
    assert (value.is_tensor_sequence(), value.is_sparse_tensor()) == (False, False)
    for view in (value.numpy(), np.asarray(value), ort.OrtValue.from_dlpack(value).numpy()):
        np.testing.assert_array_equal(view, array, strict=True)
    assert np.asarray(value).ctypes.data == array.ctypes.data
    for element_type in (dtype.type, code):
        made = ort.OrtValue.ortvalue_from_shape_and_type((3, 0), element_type)
        assert (made.shape(), made.element_type()) == ([3, 0], code)


def test_update_inplace_keeps_the_address(ort):
    value = ort.OrtValue.ortvalue_from_numpy(array := X.copy())
    value.update_inplace(np.asfortranarray(X * 2))
    assert_same([array], [X * 2])
    value.update_inplace(ort.OrtValue.ortvalue_from_numpy(X))
    assert_same([array], [X])
    with pytest.raises(RuntimeError):
        value.update_inplace(X[0])
    with pytest.raises(TypeError):
        value.update_inplace(X.tolist())


def test_tensors_are_copied_in_pairs():
    source, target = map(ours.OrtValue.ortvalue_from_numpy, (X, np.zeros_like(X)))
    ours.copy_tensors([source], [target])
    assert_same([target.numpy()], [X])
    with pytest.raises(RuntimeError, match="1 sources for 0"):
        ours.copy_tensors([source], [])


def test_dlpack_shares_memory_and_keeps_it_alive(ort, capi):
    array = X.copy()
    shared = ort.OrtValue.from_dlpack(array)
    from_capsule = capi.OrtValue.from_dlpack(shared._ortvalue.to_dlpack())
    assert shared.data_ptr() == from_capsule.data_ptr() == array.ctypes.data
    assert shared.__dlpack_device__() == (1, 0)
    from_capsule.update_inplace(X + 1)
    del array, shared
    gc.collect()
    assert_same([from_capsule.numpy()], [X + 1])
    assert ort.OrtValue.from_dlpack(np.zeros((2, 0, 3)).__dlpack__()).shape() == [2, 0, 3]
    with pytest.raises(RuntimeError):
        ort.OrtValue.from_dlpack(X[:, ::2])


def test_bits_can_stand_for_a_type_that_numpy_lacks(ort):
    bits = X.astype(ml_dtypes.bfloat16).view(np.uint16)
    value = ort.OrtValue.ortvalue_from_numpy_with_onnx_type(bits, TensorProto.BFLOAT16)
    assert value.data_type() == "tensor(bfloat16)"
    session = ort.InferenceSession(serialised("(bfloat16[n, 4] x) => (y) { y = Cast<to=1>(x) }"))
    assert_same(session.run(None, {"x": value}), [X])
    binding = session.io_binding()
    binding.bind_input("x", "cpu", 0, TensorProto.BFLOAT16, bits.shape, bits.ctypes.data)
    binding.bind_output("y")
    session.run_with_iobinding(binding)
    assert_same(binding.copy_outputs_to_cpu(), [X])
    with pytest.raises(RuntimeError):
        ort.OrtValue.ortvalue_from_numpy_with_onnx_type(bits, TensorProto.FLOAT)


def test_what_cannot_be_a_value_is_an_error(ort):
    for arguments in ([X, "cuda", 0], [X.astype(np.complex64)]):
        with pytest.raises(RuntimeError):
            ort.OrtValue.ortvalue_from_numpy(*arguments)
    with pytest.raises(ValueError, match="OrtValue"):
        ort.OrtValue(X)


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda: ours.OrtValue.ortvalue_from_shape_and_type([2], TensorProto.INT4), "whole bytes"),
        (lambda: ours.OrtValue.ortvalue_from_shape_and_type([-1], np.int8), "shape"),
        (lambda: ours.OrtValue.ortvalue_from_numpy(np.ma.masked_less(X, 0)), "masked"),
        (lambda: ours.OrtValue.ortvalue_from_numpy(X.copy()).update_inplace(X > 0), "bool"),
        (
            lambda: ours.OrtValue.ortvalue_from_numpy(np.frombuffer(bytes(8))).update_inplace(
                np.ones(1)
            ),
            "read-only",
        ),
        (
            lambda: ours.InferenceSession(SIGNS).io_binding().bind_input("x", "cpu", 0, 1, [4], 0),
            "address",
        ),
    ],
)
def test_what_onnx_runtime_would_get_wrong_is_an_error(misuse, message):
    with pytest.raises(lissom.Error, match=message):
        misuse()


def test_a_sequence_goes_from_one_session_to_the_next(ort):
    make = serialised("(float[n, 4] x) => (seq(float[n, 4]) s) { s = SequenceConstruct(x, x) }")
    take = serialised("(seq(float[n, 4]) s) => (y) { y = ConcatFromSequence<axis=0>(s) }")
    feed = {"x": ort.OrtValue.ortvalue_from_numpy(X)}
    [value] = ort.InferenceSession(make).run_with_ort_values(None, feed)
    assert (value.data_type(), value.element_type()) == ("seq(tensor(float))", TensorProto.FLOAT)
    assert (value.is_tensor(), value.is_tensor_sequence()) == (False, True)
    [y] = ort.InferenceSession(take).run_with_ort_values(["y"], {"s": value})
    assert_same([y.numpy()], [np.concatenate([X, X])])


def test_values_hold_maps_and_strings(ort):
    text = """(float[n, 4] x) => (seq(map(int64, float)) m, string[n, 4] s) {
        m = ai.onnx.ml.ZipMap<classlabels_int64s=[1, 2, 3, 4]>(x)
        s = ai.onnx.ml.LabelEncoder<keys_floats=[-3.0], values_strings=["-3"]>(x)
    }"""
    session = ort.InferenceSession(serialised(text))
    maps, strings = session.run_with_ort_values(None, {"x": ort.OrtValue.ortvalue_from_numpy(X)})
    assert maps.data_type() == session.get_outputs()[0].type == "seq(map(int64,tensor(float)))"
    assert (maps.is_tensor(), maps.is_tensor_sequence()) == (False, False)
    assert (strings.data_type(), strings.numpy()[0, 0]) == ("tensor(string)", "-3")


def test_an_empty_optional_is_a_value_that_has_none():
    session = ours.InferenceSession(identity("optional(float[n])"))
    [empty] = session.run_with_ort_values(None, {})
    assert (empty.has_value(), empty.data_type()) == (False, "tensor(float)")
    assert session.run(None, {"x": empty}) == [None]
    with pytest.raises(RuntimeError, match="holds nothing"):
        empty.numpy()


def test_sparse_tensors_show_their_parts(ort):
    cpu, values, columns = ort.OrtDevice.make("cpu", 0), X[0], np.int64([0, 2, 1, 2])
    coo = ort.SparseTensor.sparse_coo_from_numpy([3, 3], values, np.int64([0, 2, 4, 8]), cpu)
    starts = np.int64([0, 2, 3, 4])
    csr = ort.SparseTensor.sparse_csr_from_numpy([3, 3], np.array([*"abcd"]), columns, starts, cpu)
    assert (coo.format(), csr.format()) == tuple(map(ort.OrtSparseFormat, (1, 2)))
    assert (coo.data_type(), csr.data_type()) == ("sparse_tensor(float)", "sparse_tensor(string)")
    assert csr.values().tolist() == [*"abcd"]
    assert_same([csr.as_csrc_view().inner(), csr.as_csrc_view().outer()], [columns, starts])
    value = ort.OrtValue.ort_value_from_sparse_tensor(coo)
    assert (value.is_sparse_tensor(), value.shape(), value.element_type()) == (True, [3, 3], 1)
    again = value.as_sparse_tensor()
    assert again.as_coo_view().indices().tolist() == [0, 2, 4, 8]
    assert not again.values().flags.writeable
    for misuse in (
        coo.as_csrc_view,
        lambda: coo.to_cuda(ort.OrtDevice.make("cuda", 0)),
        lambda: ort.SparseTensor.sparse_coo_from_numpy([3, 3], values, columns[:3], cpu),
        lambda: ort.SparseTensor.sparse_csr_from_numpy([4, 3], values, columns, starts, cpu),
    ):
        with pytest.raises(RuntimeError):
            misuse()


def test_a_binding_reads_its_inputs_at_each_run_and_reuses_its_outputs(session):
    binding, x = session.io_binding(), X.copy()
    binding.bind_cpu_input("x", x)
    binding.bind_output("z")
    binding.bind_output("y", "cuda")
    session.run_with_iobinding(binding)
    copies, values = binding.copy_outputs_to_cpu(), binding.get_outputs()
    x += 1
    session.run_with_iobinding(binding)
    assert_same(copies, [abs(X), -X])
    assert_same([value.numpy() for value in values], [abs(x), -x])


def test_binding_an_output_again_leaves_the_earlier_result_alone(ort, session):
    binding, values = session.io_binding(), [ort.OrtValue.ortvalue_from_numpy(X)]
    for _ in range(3):
        binding.bind_ortvalue_input("x", values[-1])
        binding.bind_output("y")
        session.run_with_iobinding(binding)
        values += binding.get_outputs()
    assert_same([value.numpy() for value in values], [X, -X, X, -X])


def test_outputs_go_to_the_callers_memory(ort, session):
    binding, y, z = session.io_binding(), np.empty_like(X), np.empty_like(X)
    binding.bind_input("x", "cpu", 0, np.float32, X.shape, X.ctypes.data)
    binding.bind_output("y", "cpu", 0, np.float32, y.shape, y.ctypes.data)
    binding.bind_ortvalue_output("z", ort.OrtValue.ortvalue_from_numpy(z))
    binding.synchronize_inputs()
    session.run_with_iobinding(binding)
    binding.synchronize_outputs()
    assert_same([y, z], [-X, abs(X)])
    assert binding.get_outputs()[0].data_ptr() == y.ctypes.data
    binding.bind_cpu_input("x", X[:1])
    with pytest.raises(RuntimeError, match="Error in execution"):
        session.run_with_iobinding(binding)
    binding.clear_binding_outputs()
    binding.bind_output("y")
    session.run_with_iobinding(binding)
    assert_same([*binding.copy_outputs_to_cpu(), y], [-X[:1], -X])


def test_mistakes_in_a_binding(ort, session):
    binding = session.io_binding()
    with pytest.raises(RuntimeError):
        binding.bind_cpu_input("q", X)
    with pytest.raises(ValueError, match="shape"):
        binding.bind_output("y", buffer_ptr=X.ctypes.data)
    binding.bind_cpu_input("x", X)
    with pytest.raises(RuntimeError):
        session.run_with_iobinding(binding)
    binding.bind_output("y")
    with pytest.raises(ValueError, match="session"):
        ort.InferenceSession(SIGNS).run_with_iobinding(binding)
    binding.clear_binding_inputs()
    with pytest.raises(RuntimeError):
        session.run_with_iobinding(binding)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_the_native_classes_bind_every_dtype(ort, capi, dtype):
    core = ort.InferenceSession(identity(f"{onnx_name(dtype)}[n, 4]"))._sess
    cpu = capi.OrtDevice(capi.OrtDevice.cpu(), capi.OrtDevice.default_memory(), 0)
    value = capi.OrtValue.ortvalue_from_numpy(x := abs(X).astype(dtype), cpu)
    binding = capi.SessionIOBinding(core)
    binding.bind_input("x", cpu, dtype, x.shape, value.data_ptr())
    binding.bind_output("y", cpu)
    core.run_with_iobinding(binding, None)
    for outputs in (binding.get_outputs(), core.run_with_ort_values({"x": value}, ["y"], None)):
        assert isinstance(outputs, capi.OrtValueVector)
        np.testing.assert_array_equal(outputs[0].numpy(), x, strict=True)


def test_vectors_of_values_are_run(ort, capi, session):
    feeds, fetches = capi.OrtValueVector(), capi.OrtValueVector()
    feeds.push_back(X.__dlpack__())
    devices = [ort.OrtDevice.make("cpu", 0)._get_c_device()] * 2
    session.run_with_ortvaluevector(ort.RunOptions(), ["x"], feeds, ["z", "y"], fetches, devices)
    results = fetches.to_dlpacks(capi.OrtValue.from_dlpack)
    assert_same([value.numpy() for value in results], [abs(X), -X])
    assert fetches.element_type_at(1) == TensorProto.FLOAT


def test_devices_and_memory_are_described(ort):
    cuda = ort.OrtDevice.make("cuda", 2)
    assert (cuda.device_type(), cuda.device_id(), cuda.device_vendor_id()) == (1, 2, 0x10DE)
    arena = ort.OrtAllocatorType.ORT_ARENA_ALLOCATOR
    memory = ort.OrtMemoryInfo("Cpu", arena, 0, ort.OrtMemType.DEFAULT)
    assert (memory.name, memory.allocator_type, memory.device_vendor_id) == ("Cpu", arena, 0)
    config = ort.OrtArenaCfg(8, 0, 4, 2)
    assert (config.max_mem, config.max_dead_bytes_per_chunk) == (8, 2)
    assert ort.OrtArenaCfg({"initial_growth_chunk_size_bytes": 3}).max_mem == 0


def test_the_type_helper_agrees_with_onnx_runtimes(ort, session):
    torch = pytest.importorskip("torch")
    types = importlib.import_module(f"{ort.__name__}.transformers.io_binding_helper").TypeHelper
    assert types.get_io_numpy_type_map(session) == dict.fromkeys("xyz", np.float32)
    assert types.get_output_type(session, "z") == "tensor(float)"
    assert np.dtype(types.ort_type_to_numpy_type("tensor(int64)")) == np.int64
    assert types.ort_type_to_torch_type("tensor(bool)") is torch.bool
    assert types.torch_type_to_numpy_type(torch.float16) is np.float16
