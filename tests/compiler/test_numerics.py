import numpy as np
import pytest

from lissom.compiler.graph.interpreter import interpret
from lissom.compiler.loop.scalar import Fn
from lissom.compiler.ops import Pad
from lissom.frontend.tensors import reductions
from lissom.frontend.tensors.arithmetic import sqrt
from lissom.frontend.tensors.cumulative import running_sum
from lissom.frontend.tensors.indexing import narrow
from lissom.frontend.tensors.linear import matmul
from lissom.frontend.tensors.norms import softmax, standardize
from lissom.frontend.tensors.scattering import put, put_along_axis
from lissom.frontend.tensors.shaping import transpose, view
from support.graphs import compiled, tensor_type, trace
from support.opencl import need_opencl


@pytest.mark.parametrize(
    ("shape", "axes"), [((2, 3_000_000), [1]), ((3_000_000, 3), [0]), ((1500, 2, 2000, 3), [0, 2])]
)
def test_a_long_sum_keeps_its_small_terms(shape, axes, any_width):
    module = trace(lambda x: reductions.mean(x, axes), tensor_type(*"abcd"[: len(shape)]))
    [mean] = compiled(module, any_width)(np.full(shape, 0.7, np.float32))
    np.testing.assert_allclose(mean, 0.7, rtol=2e-5)


def long_products(x):
    """Of a matrix with itself, of one row, and under attention's weights."""
    columns = transpose(x, [1, 0])
    scores = matmul(narrow(x, 0, 0, 20), columns)
    return matmul(columns, x), matmul(narrow(columns, 0, 0, 1), x), matmul(softmax(scores, 1), x)


def assert_long_products_are_bounded(target):
    run = compiled(trace(long_products, tensor_type("n", 4)), target)
    for rows in (1023, 1024, 1025, 2049, 400_000):
        results = run(np.full((rows, 4), 0.3, np.float32))
        square = rows * float(np.float32(0.3)) ** 2
        for result, exact in zip(results, (square, square, 0.3), strict=True):
            np.testing.assert_allclose(result, exact, rtol=2e-5, err_msg=f"{rows} rows")


def test_a_long_product_keeps_its_small_terms(any_width):
    assert_long_products_are_bounded(any_width)


@pytest.mark.slow
def test_a_long_product_keeps_its_small_terms_on_a_gpu():
    need_opencl()
    assert_long_products_are_bounded("opencl")


def test_the_error_of_a_sum_does_not_grow_with_its_length():
    """Short inner runs, and more subtotals than f32 could add up plainly."""
    run = compiled(trace(lambda x: reductions.total(x, [0, 2]), tensor_type("a", 2, "b", 1)))
    [total] = run(np.full((3_000_000, 2, 3, 1), 0.1, np.float32))
    np.testing.assert_allclose(total, 9e5, rtol=2e-5)


@pytest.mark.parametrize("special", [np.inf, -np.inf, np.nan, 3e38])
def test_subtotals_pass_special_values_on(special):
    x = np.ones((5000, 3), np.float32)
    x[[7, 3000], 1] = special
    [total] = compiled(trace(lambda x: reductions.total(x, [0]), tensor_type("n", 3)))(x)
    np.testing.assert_array_equal(total[0], [5000, special if special != 3e38 else np.inf, 5000])


@pytest.mark.parametrize("columns", [1, 19])
def test_running_sums_and_scattered_sums_keep_their_small_terms(columns):
    def sums(x):
        rows = narrow(x, 1, 0, 1).astype(np.dtype(np.int64))
        start = narrow(x, 0, 0, 2)
        by_row = put(start, view(rows, x.shape[:1]), x, 0, Fn.ADD)
        by_element = put_along_axis(start, x.astype(rows.dtype), x, 0, Fn.ADD)
        return running_sum(x, 0), by_row, by_element

    module = trace(sums, tensor_type("n", columns))
    for count in (1000, 300_000):
        x = np.full((count, columns), 0.1, np.float32)
        for results in (compiled(module)(x), interpret(module, [x])):
            running, *scattered = results
            np.testing.assert_allclose(running, np.cumsum(x, 0, float), rtol=1e-6)
            for total in scattered:
                np.testing.assert_allclose(total.T, [[(count + 1) / 10, 0.1]] * columns, rtol=2e-5)


def norms_of(x):
    """The operator, and norms that are written out: along rows, and along columns."""
    results = [standardize(x, 1, 1e-12).result]
    for flat, axis in ((x, 1), (transpose(x, [1, 0]), 0)):
        deviations = flat - reductions.mean(flat, [axis])
        results.append(deviations / sqrt(reductions.mean(deviations * deviations, [axis]) + 1e-12))
    return results


@pytest.mark.parametrize(
    ("where", "dtype", "width"),
    [
        ("host", np.float32, 768),
        ("host", np.float32, "w"),
        ("host", np.float64, "w"),
        pytest.param("opencl", np.float32, "w", marks=pytest.mark.slow),
    ],
)
def test_a_norm_of_equal_values_is_zero(where, dtype, width):
    if where == "opencl":
        need_opencl()
    run = compiled(trace(norms_of, tensor_type("n", width, dtype=dtype)), where)
    rng = np.random.default_rng(0)
    values = (rng.standard_normal((40, 1)) * 10.0 ** rng.integers(-3, 12, (40, 1))).astype(dtype)
    for count in (768,) if width == 768 else (3, 77, 50_001):
        for result in run(values.repeat(count, 1)):
            assert not result.any(), f"{count} values"


def test_subtracting_an_infinite_mean_keeps_its_sign():
    for dtype in (np.float32, np.float64):
        module = trace(lambda x: x - reductions.mean(x, [0]), tensor_type("n", dtype=dtype))
        [result] = compiled(module)(np.array([1, np.inf], dtype))
        np.testing.assert_array_equal(result, [-np.inf, np.nan])


def test_the_two_zeros_are_different_paddings():
    module = trace(
        lambda x: [1 / x.apply(Pad((1,), (0,), zero)) for zero in (0.0, -0.0)], tensor_type(0)
    )
    assert np.concatenate(compiled(module)(np.float32([]))).tolist() == [np.inf, -np.inf]


@pytest.mark.parametrize(("m", "n"), [(1, 19), (19, 1), (19, 19), (1, 1), (0, 1)])
def test_a_broadcast_that_only_the_sizes_decide(m, n, any_width):
    a, b = np.arange(m, dtype=np.float32), np.arange(n, dtype=np.float32) + 5
    run = compiled(trace(lambda a, b: a - b, tensor_type("m"), tensor_type("n")), any_width)
    np.testing.assert_array_equal(run(a, b)[0], a - b)
