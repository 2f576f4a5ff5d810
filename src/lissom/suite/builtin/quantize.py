"""Quantises a built-in model with ONNX Runtime's tool, the way that a user would."""

import importlib
from pathlib import Path
from types import SimpleNamespace

from lissom.measure.engines import REFERENCE, import_peer
from lissom.suite.builtin.feeds import image_inputs


def quantize_classifier(source: Path, destination: Path) -> None:
    """To QDQ pairs, with the tool's signed activations, and weights by channel."""
    import_peer(REFERENCE)
    quantization = importlib.import_module("onnxruntime.quantization")
    batches = map(image_inputs, (1, 2, 3))
    reader = SimpleNamespace(get_next=lambda: next(batches, None))
    quantization.quantize_static(source, destination, reader, per_channel=True)
