"""Exports `transformers` architectures to ONNX, the way that a user would."""

from pathlib import Path
from typing import Any

import torch
import transformers

_IMAGE_SHAPE = (3, 224, 224)


def export_bert(checkpoint: Path, destination: Path) -> None:
    model = transformers.BertModel.from_pretrained(checkpoint)
    # The exporter takes a size of 0 or 1 for a constant, so the examples are larger.
    example = {
        "input_ids": torch.full((2, 8), 1000),
        "attention_mask": torch.ones((2, 8), dtype=torch.int64),
        "token_type_ids": torch.zeros((2, 8), dtype=torch.int64),
    }
    axes = {0: "batch", 1: "sequence"}
    _export(model, example, axes, ["last_hidden_state", "pooler_output"], destination)


def export_resnet(checkpoint: Path, destination: Path) -> None:
    model = transformers.ResNetForImageClassification.from_pretrained(checkpoint)
    _export_classifier(model, destination)


def export_mobilenet(destination: Path) -> None:
    _export_classifier(seeded_mobilenet(), destination)


def seeded_mobilenet() -> Any:
    """MobileNetV2 with random weights whose activations stay near unit scale in every layer.

    As `transformers` initialises it the signal fades to denormals, which are slow, and the output
    hardly depends on the input, which would let a wrong kernel pass.
    """
    torch.manual_seed(0)
    config = transformers.MobileNetV2Config(num_labels=1000)
    model = transformers.MobileNetV2ForImageClassification(config)
    for module in model.modules():
        if isinstance(module, torch.nn.Conv2d):
            torch.nn.init.kaiming_normal_(module.weight)
        elif isinstance(module, torch.nn.BatchNorm2d):
            torch.nn.init.uniform_(module.weight, 0.75, 1.5)  # wide enough to reach ReLU6's cap
            # A network whose units are off half the time amplifies rounding errors at each layer.
            torch.nn.init.normal_(module.bias, mean=1.0, std=0.5)
            module.momentum = 1.0  # take the statistics of the one batch below
    torch.nn.init.normal_(model.classifier.bias, std=0.1)
    with torch.no_grad():
        model.train()(torch.randn(8, *_IMAGE_SHAPE))
    return model


def _export_classifier(model: Any, destination: Path) -> None:
    example = {"pixel_values": torch.zeros(2, *_IMAGE_SHAPE)}
    _export(model, example, {0: "batch"}, ["logits"], destination)


def _export(
    model: Any,
    example: dict[str, Any],
    dynamic_axes: dict[int, str],
    outputs: list[str],
    destination: Path,
) -> None:
    torch.onnx.export(
        model.eval(),
        kwargs=example,
        f=destination,
        input_names=list(example),
        output_names=outputs,
        dynamic_shapes=dict.fromkeys(example, dynamic_axes),
        verbose=False,
    )
