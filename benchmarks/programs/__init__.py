"""Public programs that use ONNX Runtime, run unchanged under `lissom exec`."""
