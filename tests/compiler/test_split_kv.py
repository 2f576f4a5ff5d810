"""The split-KV variant of attention: its results, and when it is taken."""

import numpy as np
import pytest

import lissom
from lissom.compiler import sym
from lissom.compiler.loop.cost import bytes_moved, operations
from lissom.compiler.loop.stage import THREADS
from lissom.frontend.tensors import norms, shaping
from lissom.frontend.tensors.linear import matmul
from support.graphs import (
    assert_matches_interpreter,
    compiled,
    executable,
    only_kernel,
    prepared_kernels,
    random_inputs,
    tensor_type,
    trace,
)
from support.onnx_models import assert_same, imported, onnx_runtime, parse

# Around the limits of the variant, of a tile of rows, and of a chunk of keys.
SIZES = [(1, 191), (1, 192), (3, 385), (8, 640), (9, 767), (16, 1153), (17, 1300), (0, 300), (2, 1)]


def scores(queries, keys):
    return matmul(queries, shaping.move_axis(keys, -1, -2))


def attention(queries, keys, values):
    return matmul(norms.softmax(scores(queries, keys) * 0.125, queries.rank - 1), values)


def heads(width, count=3, rows="m", keys="n", dtype=np.float32):
    return [tensor_type(count, length, width, dtype=dtype) for length in (rows, keys, keys)]


def keys_across(queries, keys, values):
    return matmul(norms.softmax(matmul(queries, keys), 2), values)


def interleaved_heads(queries, keys, values):
    result = attention(*(shaping.move_axis(x, 1, 0) for x in (queries, keys, values)))
    return shaping.move_axis(result, 0, 1) + queries


def scaled_operands(queries, keys, values):
    return attention(queries * 0.25, keys * 0.5, values * 3)


KINDS = {
    "a width that fills no vector": (attention, *heads(24)),
    "too narrow for dots": (attention, *heads(8)),
    "values that need packing": (attention, *heads(160, count=1)),
    "float64": (attention, *heads(32, dtype=np.float64)),
    "no softmax": (lambda q, k, v: matmul(scores(q, k), v), *heads(32)),
    "scaled operands": (scaled_operands, *heads(32)),
    "interleaved heads": (interleaved_heads, *(tensor_type(x, 2, 32) for x in "mnn")),
    "keys across": (keys_across, *(tensor_type(2, *x) for x in (("m", 32), (32, "n"), ("n", 32)))),
}


@pytest.mark.parametrize("kind", KINDS)
def test_results(kind):
    module = trace(*KINDS[kind])
    assert any(stage.compute_root for stage in only_kernel(module).definition.stages)
    run = compiled(module)
    for m, n in SIZES:
        assert_matches_interpreter(module, run, m=m, n=n)


def check_masked_attention(target, precision, tolerance):
    model = parse(
        """(float[b, 3, m, 64] q, float[b, 3, n, 64] k, float[b, 3, n, 64] v, float[b, 1, m, n] x)
        => (y) {
            t = Transpose<perm = [0, 1, 3, 2]>(k) s = MatMul(q, t) a = Add(s, x)
            p = Softmax(a) y = MatMul(p, v)
        }"""
    )
    vm = lissom.VirtualMachine(lissom.compile(model, target, precision=precision))
    reference, rng = onnx_runtime(model), np.random.default_rng(0)
    for m, n in (size for size in SIZES if size[0]):
        q, k, v = (rng.standard_normal((2, 3, x, 64), np.float32) for x in (m, n, n))
        mask = np.zeros((2, 1, m, n), np.float32)
        mask[1, ..., : n // 2] = -np.inf  # whole chunks of keys
        inputs = {"q": q / 8, "k": k, "v": v, "x": mask}
        assert_same([vm.run(inputs).numpy()], reference(inputs), tolerance, f"{m} by {n}")


def test_masked_attention_matches_onnx_runtime(any_width):
    check_masked_attention(any_width, "f32", 1e-4)


def test_masked_attention_in_bf16():
    check_masked_attention("host", "bf16", 2e-2)


def test_known_sizes_get_that_variant_alone():
    module = trace(attention, *heads(64, rows=3, keys=512))
    stages = only_kernel(module).definition.stages
    assert {stage.when for stage in stages} == {1}
    assert any(stage.compute_root for stage in stages)
    assert_matches_interpreter(module, compiled(module))


def test_a_known_single_row_takes_it_over_a_growing_cache():
    model = parse(
        """(float[1, 4, 1, 32] q, float[1, 4, 1, 32] k, float[1, 4, 1, 32] v,
            float[1, 4, n, 32] past_k, float[1, 4, n, 32] past_v) => (y, all_k, all_v) {
            all_k = Concat<axis = 2>(past_k, k) all_v = Concat<axis = 2>(past_v, v)
            t = Transpose<perm = [0, 1, 3, 2]>(all_k) s = MatMul(q, t)
            p = Softmax(s) y = MatMul(p, all_v)
        }"""
    )
    module = imported(model)
    *_, kernel = prepared_kernels(module)
    assert any(stage.compute_root for stage in kernel.definition.stages)
    run, reference = compiled(module), onnx_runtime(model)
    for n in (0, 190, 191, 700):
        arrays = random_inputs(module, np.random.default_rng(0), n=n)
        feed = dict(zip((x.name for x in model.graph.input), arrays, strict=True))
        assert_same(run(*arrays), reference(feed), 1e-4, f"after {n}")


@pytest.mark.parametrize(
    ("batch", "own_batch", "m", "takes_it"),
    [(8, 1, 16, True), (9, 1, 16, False), (500, 500, 8, True), (500, 500, 9, False)],
)
def test_scores_take_little_memory_beside_the_inputs(batch, own_batch, m, takes_it):
    types = [tensor_type(batch, 2, m, 64), *[tensor_type(own_batch, 2, "n", 64)] * 2]
    stages = only_kernel(trace(attention, *types)).definition.stages
    assert any(stage.compute_root for stage in stages) == takes_it


def test_an_encoder_gets_no_second_variant():
    stages = only_kernel(trace(attention, *heads(64, rows="n"))).definition.stages
    assert not any(stage.compute_root for stage in stages)


def test_the_bits_do_not_depend_on_the_threads():
    module = trace(attention, *heads(64))
    exe, arrays = executable(module), random_inputs(module, np.random.default_rng(0), m=3, n=1000)
    one, two = (lissom.VirtualMachine(exe, threads=n).run(*arrays).numpy() for n in (1, 2))
    np.testing.assert_array_equal(one, two)


@pytest.fixture(scope="module")
def kernel():
    return only_kernel(trace(attention, *heads(64)))


def at(kernel, m, n):
    return dict(zip(kernel.definition.sizes, (n, m), strict=True)) | {THREADS: 16}


def test_three_heads_give_work_to_sixteen_threads(kernel):
    sizes = at(kernel, 3, 1000)
    steps = sorted(kernel.procedure.steps, key=lambda x: sym.evaluate(x.cycles, sizes))
    assert all(sym.evaluate(sym.product(step.extents), sizes) >= 16 for step in steps[-2:])


def test_a_prompt_takes_no_memory_for_its_scores(kernel):
    def elements(m, n):
        return sum(sym.evaluate(x.shape[0], at(kernel, m, n)) for x in kernel.procedure.workspaces)

    assert elements(1000, 1000) == 0
    assert elements(3, 1000) >= 3 * 3 * 1000


@pytest.mark.parametrize("m", [3, 100])
def test_only_the_variant_that_runs_is_counted(kernel, m):
    sizes, n = at(kernel, m, 1024), 1024
    products = 2 * 2 * 3 * m * n * 64
    assert products <= sym.evaluate(operations(kernel.definition), sizes) < 1.1 * products
    assert sym.evaluate(bytes_moved(kernel.definition), sizes) == 4 * 3 * 64 * (2 * m + 2 * n)
