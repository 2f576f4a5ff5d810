"""The ONNX frontend: a model in, graph IR out."""

from lissom.frontend.onnx import package  # noqa: F401 (it must be the first to import onnx)
from lissom.frontend.onnx.model import import_model

__all__ = ["import_model"]
