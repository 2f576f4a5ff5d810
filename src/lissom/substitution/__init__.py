"""Puts `lissom.onnxruntime` in ONNX Runtime's place, for a process and its children."""
