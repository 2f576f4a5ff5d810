"""The vector math of float64 against the C library's long double, over all exponents."""

import itertools
import math

import numpy as np
import pytest

from lissom.compiler.loop.scalar import F64, Fn
from lissom.frontend.tensors import trigonometry
from lissom.frontend.tensors.tensor import elementwise
from support.graphs import compiled, tensor_type, trace

pytestmark = [
    pytest.mark.filterwarnings("ignore::RuntimeWarning"),
    pytest.mark.parametrize("level", ["host", "x86-64-v2"]),
]

VECTOR = tensor_type("n", dtype=F64)
SPECIAL = np.array([0, 1, 2, 3, 0.5, 5e-324, 1e-310, 1.7e308, np.inf, np.nan])
SPECIAL = np.concatenate([SPECIAL, -SPECIAL])
FUNCTIONS = {
    Fn.EXP: (np.exp, 1),
    Fn.EXPM1: (np.expm1, 3),
    Fn.LOG: (np.log, 3),
    Fn.LOG1P: (np.log1p, 4),
    Fn.TANH: (np.tanh, 4),
    Fn.ERF: (np.vectorize(math.erf), 4),
    Fn.SIN: (np.sin, 3),
    Fn.COS: (np.cos, 3),
}
COMPOSED = ["tan", "sinh", "cosh", "asin", "acos", "atan", "asinh", "acosh", "atanh"]


def any_bits(rng):
    return rng.integers(0, 2**64, 20_000, np.uint64).view(F64)


def samples():
    rng = np.random.default_rng(0)
    usual = [rng.uniform(-reach, reach, 20_000) for reach in (1, 7, 760)]
    return np.concatenate([SPECIAL, any_bits(rng), *usual, np.arange(1000) * (np.pi / 2)])


def assert_within_ulps(actual, exact, ulps):
    rounded = exact.astype(F64)
    ordinary = np.isfinite(rounded) & np.isfinite(actual)
    np.testing.assert_array_equal(actual[~ordinary], rounded[~ordinary])
    assert (abs(actual - exact) / np.spacing(abs(rounded)))[ordinary].max() <= ulps


@pytest.mark.parametrize("fn", FUNCTIONS, ids=lambda fn: fn.name)
def test_primitives(fn, level):
    x, (reference, ulps) = samples(), FUNCTIONS[fn]
    [y] = compiled(trace(lambda x: elementwise(fn, x), VECTOR), level)(x)
    assert_within_ulps(y, reference(x.astype(np.longdouble)), ulps)


@pytest.mark.parametrize("name", COMPOSED)
def test_composed_functions(name, level):
    x, reference = samples(), getattr(np, name.replace("a", "arc", name.startswith("a")))
    [y] = compiled(trace(getattr(trigonometry, name), VECTOR), level)(x)
    assert_within_ulps(y, reference(x.astype(np.longdouble)), 8)


def test_pow(level):
    rng = np.random.default_rng(0)
    base = np.abs(any_bits(rng))
    pairs = [
        np.array(list(itertools.product(SPECIAL, SPECIAL))).T,
        [base, rng.uniform(-750, 750, base.size) / np.log(base)],
        [rng.uniform(0.5, 2, 20_000), rng.uniform(-1000, 1000, 20_000)],
        [rng.uniform(-9, 9, 5_000), rng.integers(-40, 40, 5_000)],
    ]
    x, y = np.concatenate(pairs, axis=1)
    [power] = compiled(trace(lambda x, y: elementwise(Fn.POW, x, y), VECTOR, VECTOR), level)(x, y)
    assert_within_ulps(power, np.power(x.astype(np.longdouble), y.astype(np.longdouble)), 2)


def test_the_remainder_is_exact(level):
    rng = np.random.default_rng(0)
    special = np.array(list(itertools.product(SPECIAL, SPECIAL))).T
    pairs = [special, [any_bits(rng), any_bits(rng)], rng.integers(-99, 99, (2, 5_000)) / 4]
    x, y = np.concatenate(pairs, axis=1)
    [rest] = compiled(trace(lambda x, y: elementwise(Fn.FMOD, x, y), VECTOR, VECTOR), level)(x, y)
    np.testing.assert_array_equal(rest, np.fmod(x, y))
