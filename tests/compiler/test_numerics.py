import numpy as np
import pytest

from lissom.compiler.ops import Pad
from lissom.frontend.tensors import reductions
from support.graphs import compiled, tensor_type, trace


@pytest.mark.parametrize(
    ("shape", "axes"), [((2, 3_000_000), [1]), ((3_000_000, 3), [0]), ((1500, 2, 2000, 3), [0, 2])]
)
def test_a_long_sum_keeps_its_small_terms(shape, axes, any_width):
    module = trace(lambda x: reductions.mean(x, axes), tensor_type(*"abcd"[: len(shape)]))
    [mean] = compiled(module, any_width)(np.full(shape, 0.7, np.float32))
    np.testing.assert_allclose(mean, 0.7, rtol=1e-4)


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
