"""ONNX's own node tests, compiled, through `lissom.onnx_backend`. `make conformance` runs them.

Every test must pass unless `exceptions` names it, and one that is named there must not.
"""

import re
import warnings

import onnx
import pytest
from onnx import numpy_helper
from onnx.backend.test.case.node import collect_testcases
from onnx.backend.test.runner import Runner

import lissom
from conformance.exceptions import REFUSED, UNMATCHABLE
from lissom import onnx_backend

LEAST_PASSING = 2185

with warnings.catch_warnings():
    warnings.simplefilter("ignore")
    CASES = {case.name: case for case in collect_testcases(None)}


def entry(table, name):
    return next((text for pattern, text in table.items() if re.fullmatch(pattern, name)), None)


def plain(values):
    return [numpy_helper.to_array(x) if isinstance(x, onnx.TensorProto) else x for x in values]


def assert_similar(expected, actual, case):
    """ONNX's own comparison, which by itself fails on a scalar inside a sequence."""
    assert len(expected) == len(actual)
    for wanted, got in zip(expected, actual, strict=True):
        if isinstance(wanted, list):
            assert isinstance(got, list)
            assert_similar(wanted, got, case)
        else:
            Runner.assert_similar_outputs([wanted], [got], case.rtol, case.atol)


def check(case):
    model = onnx_backend.prepare(case.model)
    for inputs, outputs in case.data_sets:
        assert_similar(plain(outputs), model.run(plain(inputs)), case)


@pytest.mark.parametrize("name", CASES)
def test_node(name):
    if message := entry(REFUSED, name):
        with pytest.raises(lissom.UnsupportedError, match=message):
            check(CASES[name])
        pytest.xfail(f"refused: {message}")
    if reason := entry(UNMATCHABLE, name):
        with pytest.raises(AssertionError):  # noqa: PT012
            for _ in range(10):  # A few random bits can match by chance.
                check(CASES[name])
        pytest.xfail(reason)
    check(CASES[name])


def test_the_exceptions_are_few_and_all_in_use():
    excepted = [name for name in CASES if entry(REFUSED | UNMATCHABLE, name)]
    assert len(CASES) - len(excepted) >= LEAST_PASSING
    for pattern in REFUSED | UNMATCHABLE:
        assert any(re.fullmatch(pattern, name) for name in excepted), pattern
