"""A pytest plugin for `make oldest`. It skips the tests that need a newer onnx or NumPy."""

import re

import pytest

_NEWER_ONNX = re.compile(
    r"^ParseError|the installed onnx|Unable to convert type dtype|No registered schema for operator"
)
"""How onnx fails to build or evaluate a model with a later opset, dtype, operator or syntax."""

_SKIPPED = {
    r"bfloat16-is-summed": "onnx 1.17 makes the input float32",
    r"captured_numpy_scalar|pythons_sum_adds|annotation_leaves_a_scalar|r // 0\.1|floor\(k\)": (
        "NumPy 1 gives the uncompiled function other dtypes"
    ),
    r"has_changed.*Reshape": "onnx 1.17's version converter makes an invalid tensor of the shape",
    r"a_ready_array_is_not|shares_its_memory_unless": "NumPy 1's DLPack lacks read-only and copy",
    r"dlpack_export_has_strides": "NumPy 1 leaves out dense strides, as its DLPack allows",
    r"\.mT|test_decoding_agrees": "NumPy 1 has no mT",
}


def pytest_collection_modifyitems(items):
    for item in items:
        for pattern, reason in _SKIPPED.items():
            if re.search(pattern, item.name):
                item.add_marker(pytest.mark.skip(reason=reason))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    try:
        return (yield)
    except Exception as error:
        if _NEWER_ONNX.search(f"{type(error).__name__}: {error}"):
            pytest.skip("the test's model needs a newer onnx")
        raise
