"""ONNX's own node tests, through the importer and the interpreter."""

import warnings

import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from onnx.backend.test.case.node import collect_testcases

from lissom.compiler.graph.verify import InvalidGraphError
from lissom.compiler.loop.narrow import BF16, wide_dtype
from lissom.errors import CompileError
from support.onnx_models import interpreter

LEAST_PASSING = 1209

WRONG_EXPECTATIONS = {
    # It counts the overhang of ceil_mode as padding. ONNX Runtime and PyTorch do not.
    "test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True",
    # Two elements are one step of float16 from those of the fused operator, at less tolerance.
    "test_attention_4d_causal_fp16_expanded",
    # These bodies take the logarithm of a sum that has been rounded to 1.
    *(
        f"test_logsoftmax_small_log_probability_float16_axis_{axis}_expanded{version}"
        for axis in (0, 1, -1)
        for version in ("", "_ver18")
    ),
}


@pytest.fixture(scope="module")
def node_cases():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return collect_testcases(None)


def as_array(value):
    return numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else value


def run(model, feed):
    """Follows the advice of an error that names inputs to fix."""
    params = {}
    while True:
        try:
            engine = interpreter(model, params=params)
        except CompileError as error:
            advice = str(error).partition("fix the input ")[2]
            named = {name: feed[name] for name in feed if repr(name) in advice}
            if named.keys() <= params.keys():
                raise
            params |= named
        else:
            return engine({name: np.asarray(value) for name, value in feed.items()})


def check(case):
    names = [info.name for info in case.model.graph.input]
    for inputs, outputs in case.data_sets:
        results = run(case.model, dict(zip(names, map(as_array, inputs), strict=True)))
        for got, wanted in zip(results, map(as_array, outputs), strict=True):
            assert got.dtype == wanted.dtype
            rtol = max(case.rtol, 2**-6 if got.dtype == BF16 else 0)  # As in ONNX's own runner.
            got, wanted = (x.astype(wide_dtype(x.dtype)) for x in (got, wanted))
            if got.dtype.kind == "f":
                np.testing.assert_allclose(got, wanted, rtol, max(case.atol, 1e-6), strict=True)
            else:
                np.testing.assert_array_equal(got, wanted, strict=True)


def test_each_case_matches_or_is_refused(node_cases):
    passed, faults = 0, {}
    for case in node_cases:
        try:
            check(case)
            passed += 1
        except CompileError as error:
            if isinstance(error, InvalidGraphError) or "unexpectedly" in str(error):
                faults[case.name] = str(error)
        except Exception as error:
            faults[case.name] = repr(error)
    assert faults.keys() <= WRONG_EXPECTATIONS, faults
    assert passed >= LEAST_PASSING
