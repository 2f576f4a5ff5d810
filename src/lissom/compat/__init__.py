"""Lissom behind other engines' interfaces: ONNX Runtime's session, and `torch.compile`."""
