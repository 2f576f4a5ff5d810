"""An output that is bound to an input's memory: a cache is updated there, and is never copied."""

import numpy as np
import onnxruntime
import pytest

import lissom.onnxruntime
from support.onnx_models import assert_same, parse

RNG = np.random.default_rng(0)
GROUP_QUERY = """(float[b, n, 64] q, float[b, n, 32] k, float[b, n, 32] v, int32[b] last,
    int32 total, float[b, 2, c, 16] keys, float[b, 2, c, 16] values)
    => (float[b, n, 64] y, float[b, 2, d, 16] keys2, float[b, 2, d, 16] values2) {
    y, keys2, values2 = com.microsoft.GroupQueryAttention<num_heads=4, kv_num_heads=2>(
        q, k, v, keys, values, last, total)
}"""
MULTI_HEAD = """(float[b, 1, 32] k, float[b, 1, 32] v, int32[1] earlier,
    float[b, 2, c, 16] keys, float[b, 2, c, 16] values, int32[b, 1, c] beams)
    => (float[b, 1, 32] y, float[b, 2, c, 16] keys2, float[b, 2, c, 16] values2) {
    y, keys2, values2 = com.microsoft.MultiHeadAttention<num_heads=2>(
        k, k, v, "", "", "", keys, values, earlier, beams)
}"""
TENSOR_SCATTER = """(float[b, 2, c, 16] keys, float[b, 2, 1, 16] new, int64[b] at)
    => (float[b, 2, c, 16] keys2) { keys2 = TensorScatter(keys, new, at) }"""


def normal(*shape):
    return RNG.standard_normal(shape, np.float32)


def run_shared(session, feed, shared):
    """`shared` has the array for each output that is bound to one."""
    binding = session.io_binding()
    for name, x in feed.items():
        binding.bind_input(name, "cpu", 0, x.dtype.type, x.shape, x.ctypes.data)
    for name in (output.name for output in session.get_outputs()):
        if (x := shared.get(name)) is None:
            binding.bind_output(name)
        else:
            binding.bind_output(name, "cpu", 0, x.dtype.type, x.shape, x.ctypes.data)
    session.run_with_iobinding(binding)
    return binding.copy_outputs_to_cpu()


def sessions(text, opset=21, **constants):
    model = parse(text, opset, **constants).SerializeToString()
    return [ort.InferenceSession(model) for ort in (lissom.onnxruntime, onnxruntime)]


def peak_bytes(session):
    return session._sess.runner.engine._general.memory_stats()["peak_bytes"]


def tokens(batch, count, lengths):
    widths = {"q": 64, "k": 32, "v": 32}
    sizes = {"last": np.array(lengths, np.int32) - 1, "total": np.array(max(lengths), np.int32)}
    return {name: normal(batch, count, width) for name, width in widths.items()} | sizes


def in_dtype(dtype, text, feed):
    """The model's text and a feed, with that dtype in the place of float32."""
    name = {np.float32: "float[", np.float16: "float16["}[dtype]
    cast = {k: x.astype(dtype) if x.dtype == np.float32 else x for k, x in feed.items()}
    return text.replace("float[", name), cast


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize("text", [GROUP_QUERY, MULTI_HEAD], ids=["group query", "multi-head"])
def test_attention_writes_only_the_new_rows(text, dtype):
    _, first = in_dtype(dtype, text, {x: normal(2, 2, 4096, 16) for x in ("keys", "values")})
    both = sessions(in_dtype(dtype, text, {})[0])
    caches = [{name: x.copy() for name, x in first.items()} for _ in both]
    for length in (6, 7, 4):
        feed, results = in_dtype(dtype, text, tokens(2, 1, [length] * 2))[1], []
        if text is MULTI_HEAD:
            feed = {"k": feed["k"], "v": feed["v"], "earlier": np.array([length - 1], np.int32)}
            feed["beams"] = np.zeros((2, 1, 4096), np.int32)
        for session, own in zip(both, caches, strict=True):
            results.append(run_shared(session, feed | own, {f"{x}2": own[x] for x in own}))
        assert_same(*results, 1e-4 if dtype is np.float32 else 5e-3)
    assert peak_bytes(both[0]) < first["keys"].nbytes / 8


def test_rows_past_an_entrys_length_are_never_seen():
    ours, theirs = sessions(GROUP_QUERY)
    keys, values = normal(2, 2, 2, 12, 16)
    keys[0, :, 3:] = values[0, :, 3:] = np.nan
    feed = tokens(2, 1, [4, 9]) | {"keys": keys, "values": values}
    y, *expected = theirs.run(None, feed)
    found = run_shared(ours, feed, {"keys2": keys, "values2": values})
    assert_same([found[0], keys[:, :, :9], values[:, :, :9]], [y, *(x[:, :, :9] for x in expected)])


def test_a_group_query_cache_that_is_handed_back_grows_in_place():
    vm = lissom.VirtualMachine(lissom.compile(parse(GROUP_QUERY)))
    theirs, allocations = sessions(GROUP_QUERY)[1], []
    caches = expected = [normal(1, 2, 400, 16)] * 2
    for length in range(401, 407):
        feed = tokens(1, 1, [length])
        before = vm.memory_stats()["allocations"]
        y, *caches = vm.run(feed | dict(zip(("keys", "values"), caches, strict=True)))
        allocations.append(vm.memory_stats()["allocations"] - before)
        z, *expected = theirs.run(None, feed | {"keys": expected[0], "values": expected[1]})
        assert_same([y.numpy()], [z])
    assert allocations[2:] == [allocations[1] - 2] * 4
    assert_same([x.numpy() for x in caches], expected, 0)


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_tensor_scatter_updates_a_bound_cache_and_no_other(dtype):
    model = parse(in_dtype(dtype, TENSOR_SCATTER, {})[0], 24).SerializeToString()
    session, keys = lissom.onnxruntime.InferenceSession(model), normal(2, 2, 4096, 16).astype(dtype)
    feed, expected = (
        {"keys": keys, "new": normal(2, 2, 1, 16).astype(dtype), "at": np.array([3, 70])},
        keys.copy(),
    )
    expected[[0, 1], :, [3, 70]] = feed["new"][:, :, 0]
    run_shared(session, feed, {"keys2": keys})
    assert_same([keys], [expected], 0)
    assert peak_bytes(session) < keys.nbytes / 8
    run_shared(session, feed | {"at": np.array([4, 4])}, {"keys2": keys.copy()})
    assert_same([keys], [expected], 0)


@pytest.mark.parametrize("order", [1, -1])
def test_a_result_may_be_computed_in_memory_that_is_bound_to_another(order):
    outputs = ", ".join(["float[4] y", "float[4] z"][::order])
    text = f"(float[4] x) => ({outputs}) {{ z = Neg(x)  y = ScatterElements(x, at, new) }}"
    session, x = sessions(text, at=[1], new=[9.0])[0], np.arange(4, dtype=np.float32)
    y, z = run_shared(session, {"x": x}, {"z": x})[::order]
    assert (y.tolist(), z.tolist(), x.tolist()) == ([0, 9, 2, 3], [0, -1, -2, -3], z.tolist())
