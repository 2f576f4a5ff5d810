"""`onnxruntime.backend`, which is `lissom.onnx_backend` with ONNX Runtime's name for a run."""

from lissom.onnx_backend import is_compatible, prepare, supports_device
from lissom.onnx_backend import run_model as run

__all__ = ["is_compatible", "prepare", "run", "supports_device"]
