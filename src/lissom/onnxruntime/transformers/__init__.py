"""Of ONNX Runtime's tools for transformers, only what libraries need for inference."""
