"""Casts, with and without F16C, against a search among the numbers of each dtype."""

import math

import numpy as np
import pytest

import lissom
from lissom.compiler.graph.interpreter import interpret
from lissom.compiler.graph.text import module_text
from lissom.compiler.graph.types import DTYPES
from lissom.compiler.loop.narrow import (
    NARROW,
    NARROW_FLOATS,
    NARROW_INTEGERS,
    e8m0,
)
from lissom.compiler.loop.scalar import F32, F64, I64
from lissom.frontend.tensors.tensor import constant
from support.graphs import compiled, executable, tensor_type, trace

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
INTEGERS = sorted((dtype for dtype in DTYPES if dtype.kind in "iu"), key=str)


@pytest.fixture(params=["interpreted", "host", "x86-64-v2"])
def cast(request):
    def run(x, *dtypes):
        module = trace(lambda x: [x.astype(d) for d in dtypes], tensor_type("n", dtype=x.dtype))
        if request.param == "interpreted":
            return interpret(module, [x])
        return compiled(module, request.param)(x)

    return run


def every_value(dtype):
    return np.arange(2 ** NARROW[dtype].bits).astype(f"u{dtype.itemsize}").view(dtype)


def magnitudes(dtype):
    """The finite ones in the order of their codes, and the power that would come next."""
    numbers = every_value(dtype).astype(F64)
    finite = np.unique(np.abs(numbers[np.isfinite(numbers)]))
    return np.append(finite, 2 * finite[-1] - finite[-2])


def nearest(x, dtype):
    """Ties go to the even code. Overflow is whatever ml_dtypes makes of infinity."""
    steps = magnitudes(dtype)
    size, middles = np.abs(x.astype(np.longdouble)), (steps[:-1] + steps[1:]) / 2
    below, above = (np.searchsorted(middles, size, side) for side in ("left", "right"))
    rounded = np.append(steps[:-1], np.inf)[np.where(below % 2, above, below)]
    return np.copysign(rounded, x.astype(F64)).astype(dtype)


def assert_identical(actual, expected):
    assert actual.dtype == expected.dtype
    actual, expected = actual.astype(F64), expected.astype(F64)
    np.testing.assert_array_equal(actual, expected)
    np.testing.assert_array_equal(
        np.signbit(actual)[actual == 0], np.signbit(expected)[actual == 0]
    )


@pytest.mark.parametrize("dtype", NARROW, ids=str)
def test_every_narrow_value_widens_exactly(dtype, cast):
    x = every_value(dtype)
    for y in cast(x, F32, F64):
        assert_identical(y, x.astype(y.dtype))


@pytest.mark.parametrize("source", [F32, F64, I64], ids=str)
def test_narrow_floats_are_rounded_once(source, cast):
    dtypes = [dtype for dtype in NARROW_FLOATS if dtype != e8m0()]
    middles = np.concatenate([(m[:-1] + m[1:]) / 2 for m in map(magnitudes, dtypes)])
    if source == I64:
        ties = middles[middles < 2.0**63].astype(I64)
        x = np.concatenate([ties - 1, ties, ties + 1])
    else:
        ties = np.append(middles, [0, np.inf]).astype(source)
        x = np.concatenate([np.nextafter(ties, 0), ties, np.nextafter(ties, np.inf)])
    x = np.concatenate([x, -x])
    for dtype, y in zip(dtypes, cast(x, *dtypes), strict=True):
        assert_identical(y, nearest(x, dtype))


def test_nan_stays_where_it_can(cast):
    x = np.array([0x7FC00000, 0x7F800001, 0xFFFFFFFF], np.uint32).view(F32)
    for dtype, y in zip(NARROW_FLOATS, cast(x, *NARROW_FLOATS), strict=True):
        has_nan = np.isnan(every_value(dtype).astype(F32)).any()
        np.testing.assert_array_equal(y.astype(F32), [np.nan if has_nan else 0] * 3)


def test_narrow_integers_wrap_around(cast):
    x = np.arange(-40, 40)
    for dtype, y in zip(NARROW_INTEGERS, cast(x, *NARROW_INTEGERS), strict=True):
        assert y.tobytes() == x.astype(dtype).tobytes()


@pytest.mark.parametrize("source", [F32, F64], ids=str)
def test_floats_truncate_to_the_nearest_integer_in_range(source, cast):
    edges = np.array([0, 0.9, 1, 2.5, np.inf, *(2.0**n for n in (7, 8, 15, 16, 31, 32, 63, 64))])
    edges = edges.astype(source)
    x = np.concatenate([np.nextafter(edges, 0), edges, np.nextafter(edges, np.inf)])
    x = np.concatenate([x, -x, np.array([np.nan], source)])
    for dtype, y in zip(INTEGERS, cast(x, *INTEGERS), strict=True):
        low, high = int(np.iinfo(dtype).min), int(np.iinfo(dtype).max)
        assert y.tolist() == [
            0 if math.isnan(n) else int(min(max(n, low), high)) for n in x.tolist()
        ]


def test_narrow_dtypes_need_no_library_with_avx_512():
    def convert(x):
        return [x.astype(dtype).astype(F64).astype(dtype) for dtype in NARROW]

    # Linking refuses any import, and needs no such processor.
    assert executable(trace(convert, tensor_type("n")), "x86-64-v4").primitive_ops


@pytest.mark.parametrize("count", [1, 4, 64])
def test_narrow_constants_survive_the_text_form_and_the_file(count, tmp_path):
    arrays = [np.resize(every_value(dtype)[::-1], count) for dtype in NARROW]
    module = trace(lambda x: [constant(x.tracer, array) for array in arrays], tensor_type())
    (tmp_path / "model.lir").write_text(module_text(module))
    lissom.save(lissom.compile(tmp_path / "model.lir"), tmp_path / "model.lsm")
    results = lissom.VirtualMachine(lissom.load(tmp_path / "model.lsm")).run(0.0)
    assert [(y.dtype, y.numpy().tobytes()) for y in results] == [
        (x.dtype, x.tobytes()) for x in arrays
    ]
