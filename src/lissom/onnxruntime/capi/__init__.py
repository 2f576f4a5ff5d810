"""The modules behind ONNX Runtime's public one, which libraries import by name."""

from lissom.onnxruntime.capi import _pybind_state as _pybind_state
from lissom.onnxruntime.capi import (
    onnxruntime_inference_collection as onnxruntime_inference_collection,
)
from lissom.onnxruntime.capi import onnxruntime_pybind11_state as onnxruntime_pybind11_state
