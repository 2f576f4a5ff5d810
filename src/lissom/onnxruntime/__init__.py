"""ONNX Runtime's Python interface for inference, on Lissom. It needs no ONNX Runtime."""

from lissom.onnxruntime import capi as capi
from lissom.onnxruntime.environment import API_VERSION
from lissom.onnxruntime.exports import *  # noqa: F403
from lissom.onnxruntime.installing import install as install
from lissom.onnxruntime.refused import placeholder as __getattr__  # noqa: F401

__version__ = version = API_VERSION
package_name, cuda_version = "onnxruntime", ""
