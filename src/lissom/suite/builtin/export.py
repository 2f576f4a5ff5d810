"""Exports `transformers` architectures to ONNX, the way that a user would."""

import json
import re
from pathlib import Path
from typing import Any

import torch
import transformers
from safetensors.torch import load_file

_IMAGE_SHAPE = (3, 224, 224)
_TIMM_NAMES: dict[str, Any] = {
    r"model\.conv1": "model.embedder.embedder.convolution",
    r"model\.bn1": "model.embedder.embedder.normalization",
    r"layer(\d)\.": lambda match: f"encoder.stages.{int(match[1]) - 1}.layers.",
    r"conv(\d)": lambda match: f"layer.{int(match[1]) - 1}.convolution",
    r"bn(\d)": lambda match: f"layer.{int(match[1]) - 1}.normalization",
    r"downsample\.0": "shortcut.convolution",
    r"downsample\.1": "shortcut.normalization",
}


def export_bert(checkpoint: Path, destination: Path) -> None:
    model = transformers.BertModel.from_pretrained(checkpoint)
    # The exporter takes a size of 0 or 1 for a constant, so the examples are larger.
    example = {
        "input_ids": torch.full((2, 8), 1000),
        "attention_mask": torch.ones((2, 8), dtype=torch.int64),
        "token_type_ids": torch.zeros((2, 8), dtype=torch.int64),
    }
    axes = {name: {0: "batch", 1: "sequence"} for name in example}
    export_model(model, example, axes, ["last_hidden_state", "pooler_output"], destination)


def export_resnet(checkpoint: Path, destination: Path) -> None:
    model = transformers.ResNetForImageClassification.from_pretrained(checkpoint)
    export_classifier(model, destination)


def export_mobilenet(destination: Path) -> None:
    export_classifier(seeded_mobilenet(), destination)


def seeded_mobilenet() -> Any:
    torch.manual_seed(0)
    config = transformers.MobileNetV2Config(num_labels=1000)
    model = transformers.MobileNetV2ForImageClassification(config)
    return with_unit_scale(model, (8, *_IMAGE_SHAPE))


def with_unit_scale(model: Any, batch_shape: tuple[int, ...]) -> Any:
    """A convolutional network with random weights whose activations stay near unit scale.

    As `transformers` initialises one the signal fades to denormals, which are slow, and the output
    hardly depends on the input, which would let a wrong kernel pass.
    """
    for module in model.modules():
        if isinstance(module, torch.nn.Conv2d):
            torch.nn.init.kaiming_normal_(module.weight)
        elif isinstance(module, torch.nn.BatchNorm2d):
            torch.nn.init.uniform_(module.weight, 0.75, 1.5)  # wide enough to reach ReLU6's cap
            # A network whose units are off half the time amplifies rounding errors at each layer.
            torch.nn.init.normal_(module.bias, mean=1.0, std=0.5)
            module.momentum = 1.0  # take the statistics of the one batch below
    if hasattr(model, "classifier"):
        torch.nn.init.normal_(model.classifier.bias, std=0.1)
    with torch.no_grad():
        model.train()(torch.randn(batch_shape))
    return model


def export_vit(checkpoint: Path, destination: Path) -> None:
    model = transformers.ViTForImageClassification.from_pretrained(checkpoint)
    export_classifier(model, destination)


def export_convnext(destination: Path) -> None:
    torch.manual_seed(0)
    config = transformers.ConvNextConfig(num_labels=1000, layer_scale_init_value=1.0)
    export_classifier(transformers.ConvNextForImageClassification(config), destination)


def export_swin(destination: Path) -> None:
    torch.manual_seed(0)
    # The exporter fails on the strides of the default attention.
    config = transformers.SwinConfig(num_labels=1000, attn_implementation="eager")
    model = transformers.SwinForImageClassification(config)
    for name, weights in model.named_parameters():
        if "relative_position_bias" in name:
            torch.nn.init.normal_(weights)  # they start as zeros
    export_classifier(model, destination)


def export_detr(checkpoint: Path, destination: Path) -> None:
    """With `transformers`' own ResNet in the place of timm's, which needs torchvision."""
    settings = json.loads((checkpoint / "config.json").read_text())
    del settings["backbone"]
    backbone = transformers.ResNetConfig(out_features=["stage4"])
    config = transformers.DetrConfig(**settings, backbone_config=backbone)
    weights = load_file(checkpoint / "model.safetensors")
    model, loading = transformers.DetrForObjectDetection.from_pretrained(
        None,
        config=config,
        state_dict={_without_timm(name): weight for name, weight in weights.items()},
        output_loading_info=True,
    )
    assert not loading["missing_keys"], loading
    example = {"pixel_values": torch.zeros(2, 3, 320, 416)}
    axes = {"pixel_values": {0: "batch", 2: "height", 3: "width"}}
    export_model(model, example, axes, ["logits", "boxes", "decoded", "encoded"], destination)


def _without_timm(name: str) -> str:
    for pattern, new in _TIMM_NAMES.items():
        name = re.sub(pattern, new, name) if "backbone" in name else name
    return name


def export_wav2vec2(checkpoint: Path, destination: Path) -> None:
    model = transformers.Wav2Vec2ForCTC.from_pretrained(checkpoint)
    example = {"input_values": torch.zeros(2, 16000)}
    export_model(
        model, example, {"input_values": {0: "batch", 1: "samples"}}, ["logits"], destination
    )


def export_classifier(model: Any, destination: Path) -> None:
    example = {"pixel_values": torch.zeros(2, *_IMAGE_SHAPE)}
    export_model(model, example, {"pixel_values": {0: "batch"}}, ["logits"], destination)


def export_model(
    model: Any,
    example: dict[str, Any],
    dynamic_axes: dict[str, dict[int, str]],
    outputs: list[str],
    destination: Path,
) -> None:
    torch.onnx.export(
        model.eval(),
        kwargs=example,
        f=destination,
        input_names=list(example),
        output_names=outputs,
        dynamic_shapes=dynamic_axes,
        verbose=False,
    )
