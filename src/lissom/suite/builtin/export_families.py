"""Exports the `transformers` models of the preset `families`. All but Whisper are seeded."""

from pathlib import Path
from typing import Any

import torch
import transformers

from lissom.suite.builtin.export import export_classifier, export_model, with_unit_scale
from lissom.suite.builtin.networks import VOCABULARY_SIZE

_MEL_BANDS = 80


def export_whisper_encoder(checkpoint: Path, destination: Path) -> None:
    model = transformers.WhisperModel.from_pretrained(checkpoint).encoder
    example = {"input_features": torch.zeros(2, _MEL_BANDS, 3000)}
    export_model(model, example, {"input_features": {0: "batch"}}, ["encoded"], destination)


def export_conformer(destination: Path) -> None:
    torch.manual_seed(0)
    config = transformers.ParakeetEncoderConfig(
        hidden_size=176,
        num_hidden_layers=8,
        num_attention_heads=4,
        intermediate_size=704,
        subsampling_conv_channels=176,
        attn_implementation="eager",  # the exporter fails on the strides of the default
    )
    _export_on_frames(transformers.ParakeetEncoder(config), "input_features", destination)


def export_hifigan(destination: Path) -> None:
    """The small generator, V2."""
    torch.manual_seed(0)
    config = transformers.SpeechT5HifiGanConfig(
        upsample_initial_channel=128,
        upsample_rates=[8, 8, 2, 2],
        upsample_kernel_sizes=[16, 16, 4, 4],
        initializer_range=0.05,
    )
    _export_on_frames(transformers.SpeechT5HifiGan(config), "spectrogram", destination)


def export_segformer(destination: Path) -> None:
    torch.manual_seed(0)
    config = transformers.SegformerConfig(num_labels=150)
    model = with_unit_scale(transformers.SegformerForSemanticSegmentation(config), (2, 3, 128, 128))
    example = {"pixel_values": torch.zeros(2, 3, 128, 160)}
    axes = {"pixel_values": {0: "batch", 2: "height", 3: "width"}}
    export_model(model, example, axes, ["logits"], destination)


def export_efficientnet(destination: Path) -> None:
    torch.manual_seed(0)
    config = transformers.EfficientNetConfig(
        width_coefficient=1.0, depth_coefficient=1.0, hidden_dim=1280, num_labels=1000
    )
    model = transformers.EfficientNetForImageClassification(config)
    # Its own pool has a window larger than the image, which OpenVINO refuses.
    model.efficientnet.pooler = torch.nn.AdaptiveAvgPool2d(1)
    export_classifier(with_unit_scale(model, (4, 3, 224, 224)), destination)


def export_mobilevit(destination: Path) -> None:
    torch.manual_seed(0)
    config = transformers.MobileViTConfig(num_labels=1000)
    model = with_unit_scale(transformers.MobileViTForImageClassification(config), (2, 3, 256, 256))
    example = {"pixel_values": torch.zeros(2, 3, 256, 256)}
    export_model(model, example, {"pixel_values": {0: "batch"}}, ["logits"], destination)


def export_deberta(destination: Path) -> None:
    """DeBERTa-v3-xsmall with half its layers, and BERT's vocabulary."""
    torch.manual_seed(0)
    config = transformers.DebertaV2Config(
        vocab_size=VOCABULARY_SIZE,
        hidden_size=384,
        num_hidden_layers=6,
        num_attention_heads=6,
        intermediate_size=1536,
        relative_attention=True,
        position_buckets=256,
        norm_rel_ebd="layer_norm",
        share_att_key=True,
        pos_att_type=["p2c", "c2p"],
        position_biased_input=False,
    )
    _export_on_text(transformers.DebertaV2Model(config), destination)


def export_modernbert(destination: Path) -> None:
    """Two of each three layers have a window of 128."""
    torch.manual_seed(0)
    config = transformers.ModernBertConfig(
        hidden_size=256, num_hidden_layers=7, num_attention_heads=4, intermediate_size=384
    )
    _export_on_text(transformers.ModernBertModel(config), destination)


def _export_on_frames(model: Any, name: str, destination: Path) -> None:
    example = {name: torch.zeros(2, 200, _MEL_BANDS)}
    export_model(model, example, {name: {0: "batch", 1: "frames"}}, ["result"], destination)


def _export_on_text(model: Any, destination: Path) -> None:
    example = {
        "input_ids": torch.full((2, 200), 1000),
        "attention_mask": torch.ones((2, 200), dtype=torch.int64),
    }
    axes = {name: {0: "batch", 1: "sequence"} for name in example}
    export_model(model, example, axes, ["last_hidden_state"], destination)
