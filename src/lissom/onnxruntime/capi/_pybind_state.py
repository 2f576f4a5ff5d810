"""ONNX Runtime's other name for its native module."""

from lissom.onnxruntime.capi.onnxruntime_pybind11_state import *  # noqa: F403
from lissom.onnxruntime.refused import placeholder as __getattr__  # noqa: F401
