"""Python's floats are float64, and what NumPy computes in float64 decides as it does there."""

import itertools
import math

import numpy as np
import pytest

import lissom
from lissom import f32, f64, i32, i64, ops, prelude
from lissom.compiler.graph.types import TensorType
from lissom.frontend.script.entry import import_functions
from support.programs import assert_like_python, plain, vm_for

X = np.float32([1, 2, 3, 4])
RATIOS = np.array([0.53, 0.29, 0.57])


def test_quotients_products_and_roundings_of_ints():
    @lissom.function
    def main(n: int, k: float):
        half = n / 2
        rounded = math.ceil(half), math.floor(n * k), round(half), int(n * 0.53), math.trunc(-half)
        return rounded, half, float(n), n * k + 0.1, n // k, n % k, abs(-k), max(n, k), round(k)

    assert_like_python(main, (100, 0.53), (100_000_001, 0.29), (-7, 1e-3), (2**53 - 1, -3.5))


def test_a_float_keeps_its_precision_through_loops_branches_and_records():
    @lissom.data
    class Clock:
        time: float

    @lissom.function
    def later(clock: Clock, step: float) -> Clock:
        return Clock(clock.time + step)

    @lissom.function
    def main(step: float, limits: tuple[float, int], rest: list[float]):
        clock, seen, t = Clock(0), [], 0
        while t < limits[0]:
            t += step if len(seen) % 2 else 0.1
            clock, seen = later(clock, step), [t, *seen]
        return t, clock, seen, sum(rest, 0.1)

    assert_like_python(main, (0.1, (1.0, 0), [0.2, 0.3]), (1e-3, (0.75, 0), []))


def test_a_float_takes_the_dtype_of_a_tensor():
    @lissom.function
    def main(x: f32[4], d: f64[4], k: float):
        scale = k / len(x)
        return x * scale, d * scale, d * k, x < scale, float(x[0]) / 3 * d, x[0].item() / 3

    inputs = X / 10, X.astype(np.float64), 0.4
    for got, wanted in zip(vm_for(main).run(*inputs), main(*inputs), strict=True):
        np.testing.assert_array_equal(got.numpy(), wanted, strict=True)


def test_a_float_annotation_leaves_a_scalar_tensor_as_it_is():
    @lissom.function
    def third(value: float, others: list[float]) -> tuple[float, list[float]]:
        return value / 3, others

    @lissom.function
    def main(x: f32["n"]):
        values = [0.5]
        for value in x:
            values = [value, *values]
        return third(x.sum(), values)

    assert_like_python(main, (X,))


def test_ints_and_floats_compare_exactly():
    @lissom.function
    def numbers(n: int, k: float):
        return n < k, n == k, k <= n, k != n, bool(k), not k

    wholes = [0, 2**53, 2**53 + 1, 2**63 - 1, -(2**63), -(2**53) - 1]
    reals = [0.0, 1e-60, 2.0**53, -(2.0**53), 2.0**63, -(2.0**63), math.inf, math.nan]
    assert_like_python(numbers, *itertools.product(wholes, reals))

    @lissom.function
    def tensors(k: i32["n"], x: f32["n"]):
        return k == x, k < x, x <= k

    k = np.int32([2**24 + 1, 2**31 - 1, -(2**31), 3, 5])
    assert_like_python(tensors, (k, k.astype(np.float32)), (k, np.full(5, np.nan, np.float32)))


def test_math_functions_are_float64():
    @lissom.function
    def main(k: float, x: f32[()]):
        return math.sqrt(k), math.exp(k), math.log(k), math.sin(x), math.tanh(x), k**1.7, 2**k

    for k in (0.3, 17.0):
        got = plain(vm_for(main).run(k, np.float32(k)))
        np.testing.assert_allclose(got, main(k, np.float32(k)), rtol=1e-14)


def test_whole_powers_of_floats_are_exact():
    @lissom.function
    def main(base: float, n: int):
        return base**n

    assert_like_python(main, *itertools.product([2.0, 10.0, -3.0, 0.5], range(16)))


def test_what_raises_in_python_ends_the_run():
    @lissom.function
    def main(choice: int, k: float):
        match choice:
            case 0:
                return 1 / k
            case 1:
                return 1.5 % k
            case 2:
                return math.sqrt(k)
            case 3:
                return math.log(k)
            case 4:
                return math.exp(k)
            case 5:
                return math.cos(k)
            case 6:
                return k**-3
            case 7:
                return int(k) ** -0.5
            case _:
                return k**0.25

    vm = vm_for(main)
    for inputs in itertools.product(range(9), [0.0, -1.0, 16.0, 1e3, 1e-200, math.inf, math.nan]):
        try:
            wanted = float(main(*inputs))
        except (ArithmeticError, ValueError, TypeError):
            with pytest.raises(lissom.ExecutionError):
                vm.run(*inputs)
        else:
            np.testing.assert_allclose(float(vm.run(*inputs)), wanted, 1e-14, err_msg=str(inputs))


def test_formulas_that_numpy_has_in_float64_decide_as_they_do_there():
    @lissom.function
    def main(ids: i64["n"], d: f64["n"]):
        scaled = ids * 0.53
        return (
            (scaled.astype(np.int64), ops.floor(scaled)[::-1].astype(np.int32), scaled >= 53),
            (int(ids[0] * 0.53), int(ops.ceil(ids[-1] / 2)), int(ids.mean() * 2), d * (1 / ids)),
            ((RATIOS * 100).astype(np.int64), [int(ratio * 100) for ratio in RATIOS]),
            ((ids / 1).argmax(), np.array([0.1]) == 0.1, int(ops.sqrt(ids[-1] * ids[-1]))),
        )

    assert_like_python(main, (np.array([100, 100_000_000, 100_000_001]), np.ones(3)))


def test_terms_that_numpy_has_in_float64_cancel_as_they_do_there():
    times = 1.7e9 + np.arange(4.0)

    @lissom.function
    def main(x: f32[4], ticks: i64[4], t: float):
        numbers = np.floor(t) - 1.7e9, np.sqrt(t) ** 2 - t + 1, ticks.var()
        return *numbers, x * (times - times.mean()), ticks - ticks.mean(), np.sin(ticks / 3)

    inputs = X, times.astype(np.int64), 1.7e9 + 1.5
    for actual, wanted in zip(vm_for(main).run(*inputs), main(*inputs), strict=True):
        np.testing.assert_allclose(actual.numpy(), wanted, 1e-6)


def test_a_total_of_integers_and_floats_is_float64():
    @lissom.function
    def main(ids: i64["n"]):
        total = 0.0
        for value in ids:
            total += value
        return total, prelude.length([total])

    assert plain(vm_for(main).run([2**24, 1, 1, 1])) == (2**24 + 3, 1)


def test_a_model_has_no_float64_tensors():
    table = np.random.default_rng(0).standard_normal((50, 4))

    @lissom.function
    def main(x: f32["n", 4], ids: i64["n"], k: float):
        h = (x + table[ids] + (ids / 7)[:, None]) * (k / len(x)) / ops.sqrt(len(x)) + np.zeros(4)
        return (h * len(x) ** -0.5 @ table.T).argmax()

    [function] = import_functions([main], {}, {}).functions[:1]
    made = [x.type for node in function.body.walk() for x in node.outputs]
    wide = [x for x in made if isinstance(x, TensorType) and x.dtype == np.float64]
    assert wide
    assert all(x.size == 1 for x in wide)


def test_a_factor_of_f32_tensors_takes_no_kernel_of_its_own():
    @lissom.function
    def main(x: f32["n"], k: float, steps: int):
        for _ in range(steps):
            x = x * k
        return x

    assert_like_python(main, (X, 0.1, 3))
    assert len(lissom.compile(main).primitive_ops) == 1
