"""Key/value caches: they grow in place, and no tensor that a caller holds ever changes."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import lissom
from lissom import ops
from support.onnx_models import assert_same, compilation, onnx_runtime, parse

HEADS, WIDTH = 3, 16
STEP = """(float[b, 3, past, 16] cache, float[b, 3, n, 16] new) => (total, longer) {
    longer = Concat<axis=2>(cache, new)
    total = ReduceSum<keepdims=0>(longer, axes)
}"""


@pytest.fixture(scope="module")
def step():
    return lissom.compile(parse(STEP, axes=[2]))


def tokens(count, seed=0, batch=2):
    shape = (batch, HEADS, count, WIDTH)
    return np.random.default_rng(seed).integers(-9, 9, shape).astype(np.float32)


def grown(vm, expected, count=2):
    """A cache that has been handed back, and so has room."""
    cache = expected[:, :, :-count]
    for start in range(-count, 0):
        _, cache = vm.run(cache, expected[:, :, [start]])
    return cache


def test_a_cache_that_is_handed_back_seldom_moves(step):
    vm, expected = lissom.VirtualMachine(step), tokens(1000)
    cache, moves = expected[:, :, :0], 0
    for length in range(1, 1001):
        before = vm.memory_stats()["allocations"]
        total, cache = vm.run(cache, expected[:, :, length - 1 : length])
        moves += vm.memory_stats()["allocations"] - before > 1
        np.testing.assert_array_equal(total, expected[:, :, :length].sum(2))
    assert moves < 20
    np.testing.assert_array_equal(cache, expected)
    del total, cache
    assert vm.memory_stats()["in_use_bytes"] == 0


@pytest.mark.parametrize("seed", range(4))
def test_any_tree_of_continuations_leaves_each_tensor_as_it_was(step, seed):
    rng, machines = np.random.default_rng(seed), [lissom.VirtualMachine(step) for _ in range(2)]
    held, views = [(tokens(9), tokens(9))], []
    for number in range(300):
        cache, expected = held[-1 if rng.random() < 0.6 else rng.integers(len(held))]
        new = tokens(rng.integers(4), number)
        total, cache = machines[number % 7 == 0].run(cache, new)
        expected = np.concatenate([expected, new], 2)
        np.testing.assert_array_equal(total, expected.sum(2))
        held.append((cache, expected))
        if rng.random() < 0.1:
            views.append((np.from_dlpack(cache) if number % 2 else cache.numpy(), expected))
        if rng.random() < 0.5:
            del held[rng.integers(len(held))]
    for cache, expected in (*held, *views):
        np.testing.assert_array_equal(cache, expected)


def test_a_write_to_one_cache_reaches_no_other(step):
    vm, expected = lissom.VirtualMachine(step), tokens(21)
    shorter = grown(vm, expected[:, :, :20])
    _, longer = vm.run(shorter, expected[:, :, 20:])
    shorter.numpy()[...] = 77
    np.testing.assert_array_equal(longer, expected)
    np.testing.assert_array_equal(vm.run(shorter, tokens(0))[0], np.full((2, 3, 16), 20 * 77))


def test_threads_continue_one_cache_each_in_their_own_way(step):
    vm = lissom.VirtualMachine(step)
    start = grown(vm, tokens(40))

    def continued(seed):
        for _ in range(50):
            new = tokens(2, seed)
            total, cache = vm.run(vm.run(start, new[:, :, :1])[1], new[:, :, 1:])
            expected = np.concatenate([tokens(40), new], 2)
            np.testing.assert_array_equal(total, expected.sum(2))
            np.testing.assert_array_equal(cache, expected)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(continued, range(1, 5)))


def test_a_cache_serves_wherever_a_tensor_does(step):
    vm, expected = lissom.VirtualMachine(step), tokens(12)
    other = lissom.compile(parse("(float[b, 3, n, 16] x) => (y, x) { y = Neg(x) }"))
    negated, same = lissom.VirtualMachine(other).run(grown(vm, expected))
    assert_same([negated.numpy(), same.numpy()], [-expected, expected], 0)
    cache = grown(vm, expected)
    np.testing.assert_array_equal(vm.run(cache, cache)[1], np.tile(expected, (1, 1, 2, 1)))
    vm.set_input("main", grown(vm, expected), tokens(1))
    for _ in range(2):
        np.testing.assert_array_equal(vm.run()[1], np.concatenate([expected, tokens(1)], 2))

    text = "(float[b, 3, n, 16] x, float[c, 3, n, 16] y) => (z) { z = Concat<axis=0>(x, y) }"
    by_batch = lissom.VirtualMachine(lissom.compile(parse(text)))
    joined = by_batch.run(grown(vm, expected), expected)
    np.testing.assert_array_equal(joined, np.tile(expected, (2, 1, 1, 1)))


def test_a_cache_with_no_elements_grows_too(step):
    assert grown(lissom.VirtualMachine(step), tokens(5, batch=0)).shape == (0, 3, 5, 16)


@lissom.function
def counting(count: int) -> lissom.f32[4, "n"]:  # noqa: F821
    rows = ops.zeros((4, 0), np.float32)
    while rows.shape[1] < count:
        rows = ops.concatenate([rows, (rows >= 0).astype(np.float32).sum(1, keepdims=True)], 1)
    return rows


def test_a_loop_inside_the_vm_appends_in_place():
    exe = lissom.compile(counting)
    vm = lissom.VirtualMachine(exe)
    np.testing.assert_array_equal(vm.run(500), np.tile(np.arange(500), (4, 1)))
    assert "reserve" in exe.bytecode
    # One for each new column, and few for the rest.
    assert vm.memory_stats()["allocations"] < 500 + 30


def test_room_counts_against_the_memory_limit():
    vm = lissom.VirtualMachine(lissom.compile(counting), memory_limit=1 << 15)
    with pytest.raises(lissom.MemoryLimitError):
        vm.run(4000)
    assert vm.memory_stats()["in_use_bytes"] == 0
    assert vm.run(100).shape == (4, 100)


GROUPED = """(float[b, 6, n, 16] q, float[b, 2, p, 16] old_k, float[b, 2, n, 16] new_k,
    float[b, 2, p, 16] old_v, float[b, 2, n, 16] new_v, float[b, {mask}, t] mask) => (y, k, v) {{
    k = Concat<axis=2>(old_k, new_k)  v = Concat<axis=2>(old_v, new_v)
    k1 = Unsqueeze(k, two)  k2 = Expand(k1, thrice)  k3 = Reshape(k2, heads)
    v1 = Unsqueeze(v, two)  v2 = Expand(v1, thrice)  v3 = Reshape(v2, heads)
    keys = Transpose<perm=[0, 1, 3, 2]>(k3)  scores = MatMul(q, keys)
    masked = Add(scores, mask)  shares = Softmax(masked)  y = MatMul(shares, v3)
}}"""


@pytest.mark.parametrize("mask", ["1, 1", "1, n", "6, n", "6, 1"])
def test_heads_that_share_their_keys_read_the_cache_as_it_is(mask, target):
    model = parse(GROUPED.format(mask=mask), two=[2], thrice=[1, 1, 3, 1, 1], heads=[0, 6, -1, 16])
    exe, rng = lissom.compile(model, target), np.random.default_rng(0)
    assert "broadcast" not in " ".join(exe.primitive_ops)
    vm = lissom.VirtualMachine(exe)
    ours = theirs = [np.zeros((2, 2, 0, 16), np.float32)] * 2
    for n in (20, 1, 1, 3, 1, 17):
        rows = [n if size == "n" else int(size) for size in mask.split(", ")]
        shapes = {"q": (2, 6, n, 16), "mask": (2, *rows, theirs[0].shape[2] + n)}
        shapes |= dict.fromkeys(["new_k", "new_v"], (2, 2, n, 16))
        feed = {name: rng.standard_normal(shape, np.float32) for name, shape in shapes.items()}
        y, *ours = vm.run(feed | {"old_k": ours[0], "old_v": ours[1]})
        expected, *theirs = onnx_runtime(model)(feed | {"old_k": theirs[0], "old_v": theirs[1]})
        assert_same([y.numpy()], [expected])
    assert_same([x.numpy() for x in ours], theirs, 0)


def test_a_concatenation_inside_a_kernel_is_no_cache(tmp_path):
    """In fused IR, its first input is the kernel's parameter, as if it came from outside."""
    text = "(float[n, 4] x, float[m, 4] y) => (a, b) { a = Relu(x)  b = Concat<axis=0>(a, y) }"
    path = tmp_path / "fused.lir"
    path.write_text(compilation(parse(text)).ir("fuse"))
    x, y = np.ones((2, 4), np.float32), np.zeros((3, 4), np.float32)
    _, joined = lissom.VirtualMachine(lissom.compile(path)).run(x, y)
    np.testing.assert_array_equal(joined.numpy(), np.concatenate([x, y]))
