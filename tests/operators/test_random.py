"""Random operators: their distributions, and when their numbers repeat."""

import math
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import lissom
from lissom.compiler.graph.interpreter import interpret
from lissom.compiler.graph.random_streams import RandomStreams
from support.onnx_models import imported, parse

COUNT = 200_000
UNSEEDED_AND_SEEDED = """(float[n] x) => (a, b, c) {
    a = RandomUniformLike(x)  b = RandomUniformLike(x)  c = RandomUniformLike<seed=0.5>(x) }"""


def machine(text, **options):
    return lissom.VirtualMachine(lissom.compile(parse(text)), **options)


def arrays(results):
    return [np.asarray(x) for x in results]


def assert_uniform(samples):
    """Kolmogorov's test, at a level of about one in a million."""
    gaps = np.sort(samples) - (np.arange(samples.size) + 0.5) / samples.size
    assert np.abs(gaps).max() < 2.7 / math.sqrt(samples.size)


@pytest.mark.parametrize("dtype", ["float", "double"])
def test_distributions(dtype):
    text = f"""({dtype}[n] x) => (u, z) {{
        u = RandomUniformLike<low=-3.0, high=5.0>(x)
        z = RandomNormalLike<mean=2.0, scale=0.5>(x) }}"""
    x = np.zeros(COUNT, {"float": np.float32, "double": np.float64}[dtype])
    u, z = arrays(machine(text, seed=0).run(x))
    assert u.dtype == z.dtype == x.dtype
    series = [(u + 3) / 8, (1 + np.vectorize(math.erf)((z - 2) / 0.5 / math.sqrt(2))) / 2]
    for samples in series:
        assert_uniform(samples)
        assert_uniform((samples[1:] + samples[:-1]) % 1)
        assert_uniform(samples * 1024 % 1)
    assert abs(np.corrcoef(*series)[0, 1]) < 0.01


def test_narrow_floats_never_round_up_to_one():
    vm = machine("(float16[n] x) => (u) { u = RandomUniformLike(x) }", seed=0)
    samples = vm.run(np.zeros(COUNT, np.float16)).numpy()
    assert samples.dtype == np.float16
    assert (samples.min(), samples.max()) == (0, 1 - 2**-11)


def test_each_node_and_call_has_its_own_numbers_and_seeds_repeat_them():
    exe, x = lissom.compile(parse(UNSEEDED_AND_SEEDED)), np.zeros(9, np.float32)

    def two_calls(seed):
        vm = lissom.VirtualMachine(exe, seed=seed)
        return np.array([arrays(vm.run(x)), arrays(vm.run(x))])

    first = two_calls(1)
    assert np.unique(first).size == first.size
    assert (two_calls(1) == first).all()
    for one, other in [(first, two_calls(2**64 - 1)), (two_calls(None), two_calls(None))]:
        assert (one[:, :2] != other[:, :2]).any(axis=-1).all()
        assert (one[:, 2] == other[:, 2]).all()


@pytest.mark.parametrize("threads", [1, 2])
def test_all_targets_and_the_interpreter_give_the_same_numbers(target, threads):
    model = parse(UNSEEDED_AND_SEEDED)
    vm = lissom.VirtualMachine(lissom.compile(model, target), threads=threads, seed=7)
    module, streams = imported(model), RandomStreams(7)
    for size in (0, 1, 17, 50_001):
        x = np.zeros(size, np.float32)
        np.testing.assert_array_equal(arrays(vm.run(x)), interpret(module, [x], random=streams))


@pytest.mark.parametrize("seed", ["", ", seed=1.0"])
@pytest.mark.parametrize("condition", ["", "go"])
def test_each_step_of_a_loop_draws_anew(seed, condition):
    text = f"""(int64 n, bool go) => (rows) {{
        rows = Loop<body = step(int64 i, bool c) => (bool d, float[4] r) {{
            d = Identity(c)  r = RandomNormal<shape=[4]{seed}>() }}>(n, {condition or '""'}) }}"""
    assert np.unique(machine(text, seed=0).run(5, True)).size == 20


def test_concurrent_calls_share_out_the_keys():
    exe, x = lissom.compile(parse(UNSEEDED_AND_SEEDED)), np.zeros(4, np.float32)

    def rows(workers):
        vm = lissom.VirtualMachine(exe, seed=3)
        with ThreadPoolExecutor(workers) as pool:
            calls = pool.map(lambda _: arrays(vm.run(x)), range(400))
            return sorted(row.tobytes() for call in calls for row in call)

    assert rows(4) == rows(1)


def test_bernoulli_gives_one_with_the_probability():
    odds = np.array([0, 0.1, 0.75, 1], np.float32)
    vm = machine("(float[n, 4] p) => (y) { y = Bernoulli<dtype=9>(p) }", seed=0)
    shares = vm.run(np.tile(odds, (COUNT, 1))).numpy().mean(axis=0)
    np.testing.assert_allclose(shares, odds, atol=0.005)
    assert shares[[0, 3]].tolist() == [0, 1]


def test_multinomial_follows_the_softmax():
    vm = machine("(float[n, c] x) => (y) { y = Multinomial<sample_size=50000>(x) }", seed=0)
    for classes in (1, 2, 5, 16, 17, 300):
        logits = np.random.default_rng(0).standard_normal((2, classes), np.float32) + 1000
        logits[0, 1::2] = logits[1, :-1:3] = -np.inf
        weights = np.exp(logits - 1000)
        for row, wanted in zip(vm.run(logits).numpy(), weights, strict=True):
            shares = np.bincount(row, minlength=classes) / row.size
            np.testing.assert_allclose(shares, wanted / wanted.sum(), atol=0.01)
            assert not shares[wanted == 0].any()
    assert (vm.run(np.float32([[np.nan, 0, np.inf, 1]])).numpy() == 2).all()
    with pytest.raises(lissom.ExecutionError, match="no classes"):
        vm.run(np.zeros((1, 0), np.float32))


def test_dropout_trains_when_asked():
    text = "(float[n] x, float r, bool train) => (y, mask) { y, mask = Dropout(x, r, train) }"
    vm, x = machine(text, seed=0), np.linspace(1, 2, COUNT, dtype=np.float32)
    for ratio, train, dropped in [(0.25, True, 0.25), (0, True, 0), (0.25, False, 0)]:
        y, mask = arrays(vm.run(x, ratio, train))
        np.testing.assert_allclose(y, x * mask / (1 - dropped), rtol=1e-6)
        assert 1 - mask.mean() == pytest.approx(dropped, rel=0.02)
    with pytest.raises(lissom.ExecutionError, match="less than 1"):
        vm.run(x, 1, True)


@pytest.mark.parametrize("seed", [-1, 2**64, 0.5, "1"])
def test_a_bad_seed_is_refused(seed):
    with pytest.raises(lissom.Error, match="seed must be an integer"):
        machine("(float[1] x) => (y) { y = Identity(x) }", seed=seed)
